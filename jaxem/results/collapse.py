"""The message that says which rows a component has collapsed onto."""

from collections.abc import Iterator

import numpy as np

from jaxem.em.collapse import CollapseReport
from jaxem.model.layout import FamilyBlock
from jaxem.numerics.arrays import HostArray
from jaxem.results.base import ResultBase

_MAX_NAMED = 4  # components, and columns of each


def _format_list(items: list[str]) -> str:
    return ", ".join(items[:_MAX_NAMED]) + (f" and {len(items) - _MAX_NAMED} more" if len(items) > _MAX_NAMED else "")


def _describe_location(result: ResultBase, block: FamilyBlock, means: HostArray, columns: list[int]) -> str:
    if "x" in block.family.required_fields:
        return "that its regression fits exactly"
    if len(result.columns) == 1:
        return f"at the value {means[0]:.7g}"
    values = _format_list([f"{result.columns[column]!r} (mean {means[column]:.7g})" for column in columns])
    relation = "constant" if block.is_columnwise or len(columns) == 1 else "constant or collinear"
    return f"with {relation} values in the column{'s' * (len(columns) > 1)} {values}"


def _describe_components(result: ResultBase, report: CollapseReport) -> Iterator[str]:
    is_collapsed = np.asarray(report.row_counts) > 0
    blocks = result.layout.family_blocks
    for component in np.flatnonzero(is_collapsed.any(1)).tolist():
        for block in blocks:
            columns = [column for column in block.columns if is_collapsed[component, column]]
            if component in block.components and columns:
                row_count = round(float(report.row_counts[component, columns[0]]))
                location = _describe_location(result, block, np.asarray(report.means[component]), columns)
                yield f"component {component} collapsed onto {row_count:,} row{'s' * (row_count > 1)} {location}"


def describe_collapse(result: ResultBase, report: CollapseReport) -> str:
    """Describe the collapsed components of a single fit. The text is empty if there is none."""
    return _format_list(list(_describe_components(result, report)))
