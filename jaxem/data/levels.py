"""Checks for text that should be numbers, and for levels that should be one level."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

from jaxem import limits
from jaxem.data.frames import ColumnMetadata, Levels

_NUMBER_PATTERN = re.compile(r"\s*[-+$€£]?\s*\d*[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*%?\s*")
_MISSING_MARKERS = frozenset({"", "na", "n/a", "nan", "null", "none", "?", "-", "."})


def _resembles_number(level: Hashable) -> bool:
    return bool(_NUMBER_PATTERN.fullmatch(str(level)))


def _is_missing_marker(level: Hashable) -> bool:
    return str(level).strip().lower() in _MISSING_MARKERS


def _find_unparsable_level(levels: Levels) -> Hashable:
    """Return the level that most likely kept the column from being parsed as numbers."""
    unparsable = (level for level in levels if not _resembles_number(level) or re.search(r"[,%$€£]", str(level)))
    return next(unparsable, levels[0])


def check_readable(column: ColumnMetadata, location: str) -> None:
    """Raise if a column holds values that are neither numbers nor levels."""
    if column.refusal:
        raise ValueError(f"{location} {column.refusal}")


def check_numeric(column: ColumnMetadata, location: str) -> None:
    """Raise if a column that must hold numbers holds anything else."""
    check_readable(column, location)
    if column.has_text and column.levels:
        raise ValueError(
            f"{location} holds text such as {_find_unparsable_level(column.levels)!r} where numbers are needed; "
            "convert it to numbers, with nulls for missing values, or model it with Categorical()"
        )


def check_unparsed_numbers(column: ColumnMetadata, location: str, is_covariate: bool) -> None:
    """Raise if text that would become levels appears to be numbers that failed to parse."""
    if not column.has_text or column.is_categorical or not column.levels:
        return
    words = [level for level in column.levels if not _resembles_number(level)]
    if is_covariate:
        is_suspect = 2 * len(words) < len(column.levels) or all(map(_is_missing_marker, words))
    else:
        is_suspect = len(words) == 1 and _is_missing_marker(words[0])
    if is_suspect and len(words) < len(column.levels):
        remedy = "give it a categorical dtype" if is_covariate else "declare them with Categorical(levels=...)"
        raise ValueError(
            f"{location} appears to hold numbers as text, such as {_find_unparsable_level(column.levels)!r}; "
            f"convert it to numbers, or, if these are levels, {remedy}"
        )


def check_ambiguous_levels(levels: Sequence[Hashable], location: str, remedy: str) -> None:
    """Raise if two levels differ only in case, spacing or type."""
    spellings = defaultdict(list)
    for level in levels:
        spellings[" ".join(str(level).casefold().split())].append(level)
    if conflicts := [group for group in spellings.values() if len(group) > 1]:
        raise ValueError(
            f"{location} has levels that differ only in case, spacing or type: {', '.join(map(str, conflicts))}; "
            f"clean them, or, if they are distinct, {remedy}"
        )


def check_level_count(levels: Sequence[Hashable], location: str) -> None:
    advice = "an identifier or a continuous column cannot be categorical"
    limits.check_limit(len(levels), limits.MAX_LEVELS, f"levels in {location}", advice)
