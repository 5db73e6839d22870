"""The candidates of a selection as padded models, few of which need a compiled program of their own."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxem import tuning
from jaxem.data.schema import Schema
from jaxem.em.finalization import FitRecord
from jaxem.families.base import Family
from jaxem.model.anonymization import anonymize_model, restore_names
from jaxem.model.assignments import get_by_path, list_family_assignments, nest_by_path
from jaxem.model.layout import ParameterLayout
from jaxem.model.mixture import Mixture
from jaxem.model.padding import PaddedMixture
from jaxem.numerics.arrays import DType
from jaxem.numerics.dtypes import cast_tree
from jaxem.numerics.pytree import create_without_init


class Candidate(NamedTuple):
    """A model, and its anonymous, padded form. Candidates with the same padded k have the same pytree structure."""

    layout: ParameterLayout
    padded: PaddedMixture
    padded_layout: ParameterLayout  # shared by those candidates: only its shapes apply to this candidate
    is_generalized: bool  # its structure is traced

    @property
    def k(self) -> int:
        return self.layout.k

    def has_structure_within(self, other: "Candidate") -> bool:
        pairs = zip(self.layout.model.families, other.layout.model.families, strict=True)
        return all(family.is_nested_in(other_family) for family, other_family in pairs)

    def trim_record(self, record: FitRecord) -> FitRecord:
        """Convert a record of the padded model, which may have batch axes, to one of the model itself."""
        model, schema = self.layout.model, self.layout.schema
        record = restore_names(record, model, schema)
        named = record.outputs.named_params
        active = (slice(None),) * np.ndim(record.status) + (slice(self.k),)
        by_path = {}
        for assignment in list_family_assignments(model, schema.y):
            family = assignment.factor
            parameters = (family.generalize_structure() if self.is_generalized else family).parameters
            values = get_by_path(named.params, assignment.path)
            values = {name: each if parameters[name].tied else each[active] for name, each in values.items()}
            by_path[assignment.path] = family.specialize_values(values) if self.is_generalized else values
        weights: Any = named.weights
        named = named._replace(
            weights=weights[active] / weights[active].sum(-1, keepdims=True),
            params=nest_by_path(model, by_path),
            membership=jax.tree.map(lambda each: each[active], named.membership),
        )
        collapse = record.collapse._replace(
            row_counts=record.collapse.row_counts[active], means=record.collapse.means[active]
        )
        return record._replace(outputs=record.outputs._replace(named_params=named), collapse=collapse)


def _generalize_structures(model: Mixture) -> Mixture:
    generalized: Mixture = jax.tree.map(
        lambda node: node.generalize_structure() if isinstance(node, Family) else node,
        model,
        is_leaf=lambda node: isinstance(node, Family),
    )
    return generalized


def group_related_models(models: Sequence[Mixture], *, merge_structures: bool = True) -> list[list[int]]:
    """Return the indices of the models that differ only in k and, with `merge_structures`, in their structure."""
    max_k = max((model.k for model in models if not model.has_family_list), default=1)
    groups: dict[Hashable, list[int]] = {}
    for index, model in enumerate(models):
        key: Hashable = index
        if not model.has_family_list:
            widest = model.with_k(max_k)
            values = tuple((np.shape(leaf), np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(widest))
            key = jax.tree.structure(_generalize_structures(widest) if merge_structures else widest), values
        groups.setdefault(key, []).append(index)
    return list(groups.values())


def _choose_padded_sizes(layouts: Sequence[ParameterLayout], row_count: int) -> dict[int, int]:
    """Map each k to its padded size. A smaller size pays once it saves more time than its programs take to compile."""
    sizes = {}
    size = max(layout.k for layout in layouts)
    for k in sorted({layout.k for layout in layouts}, reverse=True):
        coordinate_count = sum(layout.size / layout.k for layout in layouts if layout.k <= k)
        if 2 * k <= size and row_count * coordinate_count * (size - k) > tuning.COMPILATION_WORK:
            size = k
        sizes[k] = size
    return sizes


def pad_candidates(models: Sequence[Mixture], schema: Schema, dtype: DType, row_count: int) -> list[Candidate]:
    """Pad one group of `group_related_models`."""
    layouts = [ParameterLayout(cast_tree(model, dtype), schema) for model in models]
    sizes = _choose_padded_sizes(layouts, row_count)
    has_one_structure = len(group_related_models(models, merge_structures=False)) == 1
    padded_layouts: dict[int, ParameterLayout] = {}
    candidates = []
    for model, layout in zip(models, layouts, strict=True):
        size = sizes[model.k]
        widened, anonymous_schema = anonymize_model(model.with_k(size), schema)
        widened = cast_tree(widened if has_one_structure else _generalize_structures(widened), dtype)
        counts = {
            "active_k": np.array(model.k, np.int32),
            "active_parameter_count": np.array(layout.n_parameters, np.int32),
        }
        padded = create_without_init(PaddedMixture, vars(widened) | counts)
        if size not in padded_layouts:
            padded_layouts[size] = ParameterLayout(padded, anonymous_schema)
        candidates.append(Candidate(layout, padded, padded_layouts[size], not has_one_structure))
    return candidates
