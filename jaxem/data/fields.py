"""The table of data fields. Reading, shape checks, encoding, padding and validation are all driven by it."""

import enum
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxem.numerics.arrays import AnyArray, Namespace

type Violations = Iterator[tuple[AnyArray, str]]  # masks of invalid elements, each with its reason

MISSING_KEY_CODE = np.iinfo(np.int32).min
UNKNOWN_LABEL = -1


class FieldKind(enum.Enum):
    """How a field is read, and its encoded shape."""

    RESPONSE = enum.auto()  # named columns, which may hold levels: (d, n)
    COVARIATES = enum.auto()  # named columns, with levels expanded to indicators: (p, n)
    PER_ELEMENT = enum.auto()  # a number for each row or for each element of y: (1, n) or (d, n)
    PER_ROW = enum.auto()  # (n,)
    ROW_WEIGHT = enum.auto()  # (n,); a row of weight 0 is padding, whose other fields may hold anything
    KEY = enum.auto()  # values of any type, as integer codes: (n,)


class Field(NamedTuple):
    """One argument of `Data`.

    Attributes
    ----------
    find_violations
        Yields the invalid encoded values, by the rules that hold under every model.
    consumers
        The models that read it, for error messages; None if all do.
    fill_value
        Replaces it in padding rows, and where it is not finite.
    is_constant_within_subject
        Whether all rows of a subject must have the same value.
    """

    name: str
    kind: FieldKind
    find_violations: Callable[[AnyArray, Namespace], Violations]
    consumers: str | None = None
    fill_value: float = 0
    is_constant_within_subject: bool = False


def _find_response_violations(y: AnyArray, xp: Namespace) -> Violations:
    yield xp.isinf(y), "values must be finite, or NaN where missing"


def _find_trials_violations(trials: AnyArray, xp: Namespace) -> Violations:
    is_valid = xp.isfinite(trials) & (trials >= 0) & (xp.floor(trials) == trials)
    yield ~is_valid, "a trial count must be an integer of at least 0"


def _find_exposure_violations(exposure: AnyArray, xp: Namespace) -> Violations:
    yield ~(xp.isfinite(exposure) & (exposure >= 0)), "an exposure must be finite and at least 0"


def _find_weight_violations(weight: AnyArray, xp: Namespace) -> Violations:
    yield ~xp.isfinite(weight), "a row weight must be finite, not NaN or infinite"
    yield weight < 0, "a row weight cannot be negative"


def _find_label_violations(labels: AnyArray, xp: Namespace) -> Violations:
    yield (labels < UNKNOWN_LABEL) | (xp.floor(labels) < labels), "a label must be a component index, or -1 for unknown"


def _find_covariate_violations(design: AnyArray, xp: Namespace) -> Violations:
    yield ~xp.isfinite(design), "a covariate must be finite, or one of the fit's levels"


def _find_subject_violations(codes: AnyArray, xp: Namespace) -> Violations:
    yield codes == MISSING_KEY_CODE, "every row needs a subject"


FIELDS = {
    field.name: field
    for field in (
        Field("y", FieldKind.RESPONSE, _find_response_violations),
        Field("trials", FieldKind.PER_ELEMENT, _find_trials_violations, "Binomial, BetaBinomial and Multinomial"),
        Field(
            "exposure",
            FieldKind.PER_ELEMENT,
            _find_exposure_violations,
            "Poisson, NegativeBinomial and a Regression with a log link",
            fill_value=1,
        ),
        Field("sample_weight", FieldKind.ROW_WEIGHT, _find_weight_violations, is_constant_within_subject=True),
        Field("survey_weight", FieldKind.ROW_WEIGHT, _find_weight_violations, is_constant_within_subject=True),
        Field(
            "labels",
            FieldKind.PER_ROW,
            _find_label_violations,
            fill_value=UNKNOWN_LABEL,
            is_constant_within_subject=True,
        ),
        Field("x", FieldKind.COVARIATES, _find_covariate_violations, "a Regression"),
        Field(
            "membership_x",
            FieldKind.COVARIATES,
            _find_covariate_violations,
            "weights=LogisticWeights()",
            is_constant_within_subject=True,
        ),
        Field("subject", FieldKind.KEY, _find_subject_violations),
    )
}


def _list_field_names(*kinds: FieldKind) -> tuple[str, ...]:
    return tuple(name for name, field in FIELDS.items() if field.kind in kinds)


TABLE_FIELDS = _list_field_names(FieldKind.RESPONSE, FieldKind.COVARIATES)
COVARIATE_FIELDS = _list_field_names(FieldKind.COVARIATES)
PER_ELEMENT_FIELDS = _list_field_names(FieldKind.PER_ELEMENT)
NAMED_FIELDS = TABLE_FIELDS + PER_ELEMENT_FIELDS  # those whose columns may have names
WEIGHT_FIELDS = _list_field_names(FieldKind.ROW_WEIGHT)
