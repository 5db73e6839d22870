"""Named columns as text, as HTML, or as a data frame."""

__lazy_modules__ = ["narwhals"]

import html
import importlib
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np

from jaxem.data.scalars import TEMPORAL_TYPES
from jaxem.extras import require_extra
from jaxem.numerics.arrays import HostArray

type Column = Sequence[object] | HostArray
type NativeFrame = Any  # its class depends on `backend`, and each backend is an optional dependency

_ARROW_TYPES = (str, bytes, numbers.Number, *TEMPORAL_TYPES)
_BACKENDS = ("pandas", "polars", "pyarrow")
_MAX_ROWS = 60  # about one screen, and pandas' default
# Five significant digits would drop the decimals of a log-likelihood, so this range of magnitudes keeps two.
_MIN_FIXED_POINT = 1e3
_MAX_FIXED_POINT = 1e10
_HTML_CLASSES = "tex2jax_ignore mathjax_ignore"  # so that notebooks do not parse dollar signs as mathematics


def _format_cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.2f}" if _MIN_FIXED_POINT <= abs(float(value)) < _MAX_FIXED_POINT else f"{value:.5g}"
    return "" if value is None else str(value)


def _format_column(name: str, values: Column) -> list[str]:
    return [name, *map(_format_cell, values)]


def _align_column(name: str, values: Column) -> list[str]:
    """Pad the cells to one width: text is aligned left, and numbers right."""
    cells = _format_column(name, values)
    width = max(map(len, cells))
    has_text = any(isinstance(value, str) for value in values)
    return [cell.ljust(width) if has_text else cell.rjust(width) for cell in cells]


def _render_text(heading: Sequence[str], columns: Mapping[str, Column], notes: Sequence[str]) -> str:
    rows = zip(*(_align_column(name, values) for name, values in columns.items()), strict=True)
    return "\n".join([*heading, *("  ".join(row).rstrip() for row in rows), *notes])


def _render_html_paragraph(lines: Sequence[str]) -> str:
    return f"<p>{'<br>'.join(map(html.escape, lines))}</p>" if lines else ""


def _render_html_row(cells: Sequence[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _render_html(heading: Sequence[str], columns: Mapping[str, Column], notes: Sequence[str]) -> str:
    rows = zip(*(_format_column(name, values) for name, values in columns.items()), strict=True)
    body = "".join(_render_html_row(row, "td" if index else "th") for index, row in enumerate(rows))
    content = f"{_render_html_paragraph(heading)}<table>{body}</table>{_render_html_paragraph(notes)}"
    return f'<div class="{_HTML_CLASSES}">{content}</div>'


class Table(str):
    """Aligned text that a notebook shows as HTML. A long table is truncated, with a note."""

    _html: str

    def __new__(cls, heading: Sequence[str], columns: Mapping[str, Column], notes: Sequence[str] = ()) -> Self:
        row_count = max(map(len, columns.values()), default=0)
        if row_count > _MAX_ROWS:
            notes = [f"... and {row_count - _MAX_ROWS:,} more rows; to_frame() has them all", *notes]
            columns = {name: values[:_MAX_ROWS] for name, values in columns.items()}
        table = super().__new__(cls, _render_text(heading, columns, notes))
        table._html = _render_html(heading, columns, notes)
        return table

    @classmethod
    def concatenate(cls, tables: Sequence["Table"]) -> Self:
        """Return several tables as one, with a blank line between them."""
        table = str.__new__(cls, "\n\n".join(tables))
        table._html = "".join(part._html for part in tables)
        return table

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


class SummaryMixin:
    """Prints as its `summary()`."""

    def summary(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _convert_object_array(values: Column) -> Column:
    """Convert an array of objects to a list, from which every backend infers a dtype."""
    return list(values) if isinstance(values, np.ndarray) and values.dtype == object else values


def _convert_key(key: object) -> object:
    """Convert to a value that has an Arrow type: a tuple of mixed types to a record, and an unknown object to text."""
    if isinstance(key, tuple):
        parts = list(map(_convert_key, key))
        return parts if len(set(map(type, parts))) == 1 else {str(index): part for index, part in enumerate(parts)}
    return key if key is None or isinstance(key, _ARROW_TYPES) else str(key)


def _convert_keys(keys: Column) -> Column:
    if not isinstance(keys, np.ndarray) or keys.dtype.kind not in "OMm":
        return keys
    return keys if keys.dtype.str.endswith("[ns]") else list(map(_convert_key, keys.tolist()))


def build_frame(columns: Mapping[str, Column], backend: str = "pandas") -> NativeFrame:
    """Return the columns as a frame of the library `backend`: "pandas", "polars" or "pyarrow"."""
    if backend not in _BACKENDS:
        raise ValueError(f'backend must be "pandas", "polars" or "pyarrow", not {backend!r}')
    with require_extra(backend):
        module = importlib.import_module(backend)
    converted = {name: _convert_object_array(values) for name, values in columns.items()}
    if backend != "pandas" and "group" in columns:
        converted["group"] = _convert_keys(columns["group"])
    return nw.from_dict(converted, backend=module).to_native()
