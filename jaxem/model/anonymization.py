"""Models without the user's names, so that column names, covariate names and level labels compile nothing.

A compiled program takes the anonymous model and schema, in which a column is its index, a level is its code and a
covariate is a column of the design matrix. Its outputs get their names back on the host.
"""

import functools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxem.data.schema import ColumnEncoding, Schema
from jaxem.families.base import Family
from jaxem.families.independent import Independent, list_key_columns
from jaxem.families.settings import Prior, Shared, match_terms
from jaxem.model.assignments import format_column_key, format_site_name, get_by_path, list_family_assignments
from jaxem.model.block import build_prior
from jaxem.model.layout import ParameterLayout
from jaxem.model.mixture import ComponentFamily, Mixture
from jaxem.model.named_params import get_omitted_value
from jaxem.model.params import NamedParams
from jaxem.numerics.pytree import replace


def _encode_numeric_columns(column_count: int) -> ColumnEncoding:
    return ColumnEncoding(tuple(range(column_count)), (None,) * column_count)


def anonymize_schema(schema: Schema) -> Schema:
    """Return the schema of a plain array that holds the encoded rows."""
    codes = tuple(None if levels is None else tuple(range(len(levels))) for levels in schema.y.levels)
    y, *covariates = schema
    return Schema(
        ColumnEncoding(tuple(range(len(y.names))), codes),
        *(_encode_numeric_columns(len(encoding.terms)) for encoding in covariates),
    )


def _anonymize_family(family: Family, schema: Schema) -> Family:
    settings = dict(family.settings)
    for name in family.find_parameters("coefficients"):
        setting = settings[name]
        if isinstance(setting, Shared) and setting.names is not None:
            settings[name] = Shared(np.flatnonzero(match_terms(setting.names, schema.x.terms)).tolist())
    return replace(family.drop_declared_levels(), settings=settings)


def _anonymize_keys(entry: Independent, schema: Schema) -> tuple[tuple[int, ...], ...]:
    """Every key is a tuple, and so a string in `params`: JAX cannot sort integers among strings."""
    index_by_name = {name: index for index, name in enumerate(schema.y.names)}
    return tuple(tuple(index_by_name[name] for name in list_key_columns(key)) for key in entry.keys)


def _anonymize_entry(entry: ComponentFamily, schema: Schema) -> ComponentFamily:
    if not isinstance(entry, Independent):
        return _anonymize_family(entry, schema)
    families = tuple(_anonymize_family(family, schema) for family in entry.families)
    return replace(entry, families=families, keys=_anonymize_keys(entry, schema))


def anonymize_model(model: Mixture, schema: Schema) -> tuple[Mixture, Schema]:
    """Return the anonymous pair, which reads the same encoded rows. The model's leaves may have batch axes."""
    entries = tuple(_anonymize_entry(entry, schema) for entry in model.component_families)
    return replace(model, family=entries if model.has_family_list else entries[0]), anonymize_schema(schema)


def _rename_params(named: NamedParams, model: Mixture, schema: Schema, *, restore: bool) -> NamedParams:
    def rename_entry(params: dict[Hashable, Any], entry: ComponentFamily) -> dict[Hashable, Any]:
        if not isinstance(entry, Independent):
            return params
        pairs: Iterable[tuple[Hashable, Hashable]] = zip(entry.keys, _anonymize_keys(entry, schema), strict=True)
        if restore:
            return _sort_keys({format_column_key(key): params[format_column_key(index)] for key, index in pairs})
        return {format_column_key(index): params[format_column_key(key)] for key, index in pairs}

    if isinstance(named.params, list):
        return named._replace(params=list(map(rename_entry, named.params, model.component_families)))
    return named._replace(params=rename_entry(named.params, model.component_families[0]))


def _sort_keys[K, V](values: dict[K, V]) -> dict[K, V]:
    """Return the order that the dict has after any pytree operation."""
    return {key: values[key] for key in sorted(values, key=lambda key: (isinstance(key, str), key))}


def anonymize_params(named: NamedParams, model: Mixture, schema: Schema) -> NamedParams:
    """Convert the parameters of `model`, which has the user's names, to those of its anonymous form."""
    return _rename_params(named, model, schema, restore=False)


def _pair_site_names(model: Mixture, schema: Schema) -> Iterator[tuple[str, str]]:
    """Yield each anonymous flat name with the user's, and likewise for the NumPyro sites of parts of a parameter."""
    anonymous_model, anonymous_schema = anonymize_model(model, schema)
    anonymous_assignments = list_family_assignments(anonymous_model, anonymous_schema.y)
    for anonymous, named in zip(anonymous_assignments, list_family_assignments(model, schema.y), strict=True):
        suffixes = [("", ""), (".free", ".free")]
        if named.factor.is_categorical:
            suffixes += [(f".{column}", f".{schema.y.names[column]}") for column in named.columns]
        for name in named.factor.parameters:
            for anonymous_suffix, suffix in suffixes:
                yield (
                    format_site_name(anonymous.path, name + anonymous_suffix),
                    format_site_name(named.path, name + suffix),
                )


def restore_names[T](outputs: T, model: Mixture, schema: Schema) -> T:
    """Give the user's names to every `NamedParams`, and every dict by flat name, in a pytree such as a `FitRecord`.

    `model` and `schema` are those with the user's names.
    """
    get_site_names = functools.cache(lambda: dict(_pair_site_names(model, schema)))

    def restore_node(node: object) -> object:
        if isinstance(node, NamedParams):
            return _rename_params(node, model, schema, restore=True)
        if isinstance(node, dict):
            return _sort_keys({get_site_names().get(site, site): values for site, values in node.items()})
        return node

    restored: T = jax.tree.map(restore_node, outputs, is_leaf=lambda node: type(node) in (NamedParams, dict))
    return restored


def validate_prior_shapes(model: Mixture, schema: Schema) -> None:
    def build_priors(traced_model: Mixture) -> None:
        for block in ParameterLayout(traced_model, schema).blocks:
            for part in block.prior_slices:
                build_prior(part)

    if any(isinstance(setting, Prior) for factor in model.factors for setting in factor.settings.values()):
        jax.eval_shape(build_priors, model)  # a NumPyro constructor computes on its arguments, which must not compile


def validate_named_shapes(
    model: Mixture, schema: Schema, named: NamedParams | None, *, batch_rank: int = 0, allows_omissions: bool = True
) -> None:
    """Raise the errors of the settings and of `named` that tracing would report under anonymous names.

    Only `named` has batch axes, `batch_rank` of them.
    """
    if not any(isinstance(entry, Independent) for entry in model.component_families):
        return  # the flat names are the same in both forms
    layout = ParameterLayout(model, schema)  # it checks the fixed and the shared values
    validate_prior_shapes(model, schema)
    if named is not None:
        for _, part in layout.list_family_slices():
            values = get_by_path(named.params, part.assignment.path)
            if part.name in values:
                part.check_shape(np.shape(values[part.name])[batch_rank:])
            elif not allows_omissions:
                get_omitted_value(part)  # raises unless it is fixed
