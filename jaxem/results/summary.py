"""The tables and frame columns of a fit, or of a batch of fits."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxem.model.named_params import Sites
from jaxem.numerics.arrays import HostArray
from jaxem.results.base import ResultBase, get_status
from jaxem.results.elements import ParameterElement, build_name_columns, get_element, list_elements
from jaxem.results.small_weights import describe_small_weights
from jaxem.results.table import Column, Table
from jaxem.status import Status

_MAX_COMPONENT_COLUMNS = 8  # more would not fit the width of a terminal
_BATCH_QUANTILES = {"5%": 0.05, "median": 0.5, "95%": 0.95}
_STATUS_NAMES = np.array([status.name for status in Status], object)


def _build_heading(result: ResultBase) -> list[str]:
    return [
        repr(result.model),
        f"{get_status(result).name} after {result.n_iter} iterations; "
        f"{result.n_starts_at_best} of {result.n_starts} starts reached the best objective",
        f"log-likelihood {result.log_likelihood:.4f}, BIC {result.bic:.2f}, {result.n_parameters} parameters, "
        f"n = {result.n_observations:,.10g}",
    ]


def _build_criteria_notes(result: ResultBase) -> list[str]:
    description = describe_small_weights(result)
    return [f"AIC, BIC and ICL are NaN: {description}."] if description else []


def _build_notes(result: ResultBase) -> list[str]:
    if not result.converged:
        return [f"Note: {get_status(result).advice}."]
    if result.identified:
        return []
    note = "Not identified: other parameter values fit these data as well. Try a smaller k or a simpler model."
    if result.schema.x.names or result.schema.membership_x.names:
        note += " Large coefficients indicate perfect separation; set a prior on coefficients."
    return [note]


def _build_long_columns(elements: Sequence[ParameterElement], sites: Sites) -> dict[str, Column]:
    """Return a row for each element."""
    return {**build_name_columns(elements), "estimate": [get_element(sites, element) for element in elements]}


def _build_wide_columns(elements: Sequence[ParameterElement], sites: Sites, k: int) -> dict[str, Column]:
    """Return a row for each name, and a column for each component."""
    rows: dict[str, list[HostArray | None]] = {}
    for element in elements:
        row = rows.setdefault(element.name, [None] * k)
        for component in _list_components(element, k):
            row[component] = get_element(sites, element)
    return {"component": list(rows), **{str(i): [row[i] for row in rows.values()] for i in range(k)}}


def _list_components(element: ParameterElement, k: int) -> list[int]:
    return list(range(k)) if element.component is None else [element.component]


def summarize_fit(result: ResultBase) -> Table:
    """Return the estimates of a single fit."""
    elements = list_elements(result.layout)
    if result.k > _MAX_COMPONENT_COLUMNS:
        columns = _build_long_columns(elements, result.sites)
    else:
        columns = _build_wide_columns(elements, result.sites, result.k)
    return Table(_build_heading(result), columns, [*_build_notes(result), *_build_criteria_notes(result)])


def summarize_errors(
    result: ResultBase, errors: Sites, intervals: Sites, level: float, reasons: Sequence[str]
) -> Table:
    """Return the estimates of a single fit with errors and intervals. `reasons` explains the NaNs among them."""
    elements = list_elements(result.layout)

    def list_free_values(sites: Sites, *trailing_index: int) -> list[HostArray | None]:
        return [None if element.is_fixed else get_element(sites, element, trailing_index) for element in elements]

    columns = _build_long_columns(elements, result.sites)
    columns["std error"] = list_free_values(errors)
    columns[f"{50 - 50 * level:g}%"] = list_free_values(intervals, 0)
    columns[f"{50 + 50 * level:g}%"] = list_free_values(intervals, 1)
    notes = [*_build_notes(result), *(f"NaN: {reason}." for reason in reasons)]
    return Table(_build_heading(result), columns, notes)


def _build_batch_heading(result: ResultBase) -> list[str]:
    statuses = np.asarray(result.status)
    counts = [f"{count:,} {status.name}" for status in Status if (count := (statuses == status).sum())]
    if unidentified_count := (np.asarray(result.converged) & ~np.asarray(result.identified)).sum():
        counts[0] += f" ({unidentified_count:,} not identified)"  # CONVERGED is the first status
    shape = " x ".join(f"{size:,}" for size in result.batch_shape)
    return [f"{shape} fits of {result.layout.model!r}", ", ".join(counts)]


def summarize_batch(result: ResultBase) -> Table:
    """Return the count of each status, and quantiles of the estimates over the converged fits."""
    heading = _build_batch_heading(result)
    is_converged = np.asarray(result.converged)
    if not is_converged.any():
        return Table(heading, {}, _build_criteria_notes(result))
    elements = list_elements(result.layout)
    sites = result.sites
    rows = [*(get_element(sites, element) for element in elements), np.asarray(result.log_likelihood)]
    quantiles = np.array([np.quantile(values[is_converged], list(_BATCH_QUANTILES.values())) for values in rows])
    columns = build_name_columns(elements)
    columns["parameter"].append("log-likelihood")
    columns["component"].append(None)
    columns |= {name: list(values) for name, values in zip(_BATCH_QUANTILES, quantiles.T, strict=True)}
    return Table(heading, columns, ["Quantiles are over the converged fits.", *_build_criteria_notes(result)])


def _build_parameter_columns(result: ResultBase, sites_by_suffix: Mapping[str, Sites]) -> dict[str, HostArray]:
    """Return a column for each name and suffix, with NaN for a component that lacks the parameter."""
    shape = (math.prod(result.batch_shape), result.k)
    tables: dict[str, HostArray] = {}
    for element in list_elements(result.layout):
        for suffix, sites in sites_by_suffix.items():
            table = tables.setdefault(element.name + suffix, np.full(shape, np.nan))
            table[:, _list_components(element, result.k)] = np.reshape(get_element(sites, element), (-1, 1))
    return {name: table.ravel() for name, table in tables.items()}


def build_frame_columns(result: ResultBase, errors: Sites | None) -> dict[str, HostArray]:
    """Return a row for each component of each fit."""
    fit_count = math.prod(result.batch_shape)
    columns: dict[str, HostArray] = {}
    if result.batch_shape:
        columns["group"] = np.repeat(np.arange(fit_count) if result.groups is None else result.groups, result.k)
    columns["component"] = np.tile(np.arange(result.k), fit_count)
    columns |= _build_parameter_columns(result, {"": result.sites} | ({} if errors is None else {"_se": errors}))
    by_fit = {name: getattr(result, name) for name in ("log_likelihood", "bic", "converged", "identified")}
    by_fit["status"] = _STATUS_NAMES[np.asarray(result.status).ravel()]
    return columns | {name: np.repeat(np.asarray(values).ravel(), result.k) for name, values in by_fit.items()}
