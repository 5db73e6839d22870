"""Posterior draws as the `xarray.DataTree` that ArviZ takes."""

import importlib
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from jaxem.extras import require_extra
from jaxem.model.layout import ParameterLayout
from jaxem.model.named_params import Sites
from jaxem.numerics.arrays import AnyArray, HostArray

if TYPE_CHECKING:
    from xarray import DataTree

type _Variables = dict[str, tuple[tuple[str, ...], AnyArray]]  # dimension names and values

_DRAW_DIMENSIONS = ("chain", "draw")


def escape_site_names(sites: Collection[str]) -> dict[str, str]:
    """Replace "/", which separates the nodes of a tree, by as few underscores as keep the names distinct."""
    names = {site: site for site in sites if "/" not in site}
    used_names = set(names)
    for site in sorted(set(sites) - used_names):
        replacement = "_"
        while site.replace("/", replacement) in used_names:
            replacement += "_"
        names[site] = site.replace("/", replacement)
        used_names.add(names[site])
    return names


def _build_posterior_variables(layout: ParameterLayout, samples: Sites) -> _Variables:
    axes = {"weights": ("component",)} | {part.site: part.axes for _, part in layout.list_slices()}
    names = escape_site_names(samples)
    variables: _Variables = {}
    for site, draws in samples.items():
        dimensions = (
            "component" if axis in ("component", "class") else f"{names[site]}_dim_{i}"
            for i, axis in enumerate(axes[site])
        )
        variables[names[site]] = ((*_DRAW_DIMENSIONS, *dimensions), draws)
    return variables


def build_data_tree(
    layout: ParameterLayout, samples: Sites, divergences: HostArray, log_likelihood: HostArray | None
) -> "DataTree":
    with require_extra("arviz"):
        xarray = importlib.import_module("xarray")
    groups: dict[str, _Variables] = {
        "posterior": _build_posterior_variables(layout, samples),
        "sample_stats": {"diverging": (_DRAW_DIMENSIONS, divergences > 0)},
    }
    if log_likelihood is not None:
        groups["log_likelihood"] = {"y": ((*_DRAW_DIMENSIONS, "unit"), log_likelihood)}
    datasets = {}
    for name, variables in groups.items():
        dataset = xarray.Dataset(variables)
        coordinates = {dimension: np.arange(size) for dimension, size in dataset.sizes.items()}
        datasets[name] = dataset.assign_coords(coordinates)
    tree: DataTree = xarray.DataTree.from_dict(datasets)
    return tree
