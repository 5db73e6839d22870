"""Each family that the user wrote, with the components and columns that it covers."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

from jaxem.data.schema import ColumnEncoding
from jaxem.families.base import Family
from jaxem.families.independent import Independent, list_key_columns
from jaxem.families.parameters import Parameterized
from jaxem.model.mixture import ComponentFamily, Mixture
from jaxem.model.params import ComponentParams

type Path = tuple[Hashable, ...]  # of keys into `result.params`


@dataclasses.dataclass(frozen=True, eq=False)
class Assignment[F: Parameterized]:
    """A family or the latent model, and what it covers. The latent model covers no columns."""

    path: Path
    factor: F
    components: tuple[int, ...]
    columns: tuple[int, ...]
    has_component_axis: bool  # false in a list of families


type FamilyAssignment = Assignment[Family]


def _assign_columns(
    entry: ComponentFamily, prefix: Path, components: tuple[int, ...], names: tuple[Hashable, ...]
) -> list[FamilyAssignment]:
    has_component_axis = not prefix
    if not isinstance(entry, Independent):
        return [Assignment(prefix, entry, components, tuple(range(len(names))), has_component_axis)]
    return [
        Assignment(
            (*prefix, key), family, components, tuple(map(names.index, list_key_columns(key))), has_component_axis
        )
        for key, family in zip(entry.keys, entry.families, strict=True)
    ]


def list_assignments_by_entry(model: Mixture, y: ColumnEncoding) -> list[list[FamilyAssignment]]:
    """Return the assignments of each of `model.component_families`."""
    if not model.has_family_list:
        return [_assign_columns(model.component_families[0], (), tuple(range(model.k)), y.names)]
    return [_assign_columns(entry, (i,), (i,), y.names) for i, entry in enumerate(model.component_families)]


def list_family_assignments(model: Mixture, y: ColumnEncoding) -> list[FamilyAssignment]:
    return [assignment for entry in list_assignments_by_entry(model, y) for assignment in entry]


def nest_by_path(model: Mixture, values: Mapping[Path, Mapping[str, object]]) -> ComponentParams:
    """Arrange each family's values as the nested dicts and list of `result.params`."""

    def nest_entry(entry: ComponentFamily, prefix: Path) -> dict[Hashable, Any]:
        if not isinstance(entry, Independent):
            return dict(values[prefix].items())
        return {format_column_key(key): values[(*prefix, key)] for key in entry.keys}

    if not model.has_family_list:
        return nest_entry(model.component_families[0], ())
    return [nest_entry(entry, (i,)) for i, entry in enumerate(model.component_families)]


def get_by_path(params: ComponentParams, path: Path) -> dict[str, Any]:
    node: Any = params
    for key in path:
        node = node[format_column_key(key)]
    return dict(node)


def format_column_key(key: Hashable) -> Hashable:
    """Join several columns as "a,b": JAX sorts the keys of a dict, and cannot sort tuples among strings."""
    return ",".join(map(str, key)) if isinstance(key, tuple) else key


def format_site_name(path: Path, name: str) -> str:
    return ".".join([*(str(format_column_key(key)) for key in path), name])
