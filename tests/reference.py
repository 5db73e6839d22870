"""Models, data and standard errors of the reference fits in the directory that JAXEM_REFERENCE_DATA names."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd

import jaxem

REFERENCE_DIRECTORY = Path(os.environ.get("JAXEM_REFERENCE_DATA", "not set"))
SKIP_REASON = "set JAXEM_REFERENCE_DATA to the directory of reference fits"

_RESPONSE_FAMILIES = {"gaussian": jaxem.Normal, "binomial": jaxem.Binomial, "poisson": jaxem.Poisson}
_FAMILY_BUILDERS = {
    "binomial": lambda case: jaxem.Binomial(),
    "beta_binomial": lambda case: jaxem.BetaBinomial(),
    "poisson": lambda case: jaxem.Poisson(),
    "multinomial": lambda case: jaxem.Multinomial(),
    "negative_binomial": lambda case: jaxem.NegativeBinomial(),
    "gamma": lambda case: jaxem.Gamma(),
    "gaussian": lambda case: jaxem.MultivariateNormal(case["covariance"]),
    "student_t": lambda case: jaxem.MultivariateStudentT(df=case.get("fixed_df")),
    "categorical": lambda case: jaxem.Categorical(),
    "regression": lambda case: jaxem.Regression(_RESPONSE_FAMILIES[case["response"]]()),
}
# For each field of `Data`, the key of a case that names its columns.
_FIELD_KEYS = {
    "trials": "trials_column",
    "sample_weight": "weight_column",
    "x": "predictors",
    "membership_x": "weight_covariates",
    "subject": "group_column",
}
# jaxem's name for each parameter that the reference names differently.
_PARAMETER_NAMES = {
    "binomial": {"probability": "probs"},
    "beta_binomial": {"alpha": "concentration1", "beta": "concentration0"},
    "multinomial": {"probabilities": "probs"},
    "negative_binomial": {"size": "concentration"},
    "gamma": {"shape": "concentration"},
    "gaussian": {"mean": "loc"},
    "student_t": {"location": "loc", "scale": "scale_matrix"},
    "categorical": {"probabilities": "probs"},
    "regression": {"sigma": "scale"},
}


def _read_cases():
    if not REFERENCE_DIRECTORY.is_dir():
        return {}
    return {case["name"]: case for case in json.loads((REFERENCE_DIRECTORY / "cases.json").read_text())["cases"]}


REFERENCE_CASES = _read_cases()


def load_case(name):
    """Return the model and the data of a reference case."""
    case = REFERENCE_CASES[name]
    frame = pd.read_csv(REFERENCE_DIRECTORY / case["file"]).dropna(subset=case.get("weight_covariates") or [])
    fields = {field: frame[case[key]] for field, key in _FIELD_KEYS.items() if case.get(key)}
    weights = jaxem.LogisticWeights() if "membership_x" in fields else None
    model = jaxem.Mixture(_FAMILY_BUILDERS[case["family"]](case), case["K"], weights=weights)
    return model, jaxem.Data(frame[case["columns"]], **fields)


def load_mitochondria():
    """Return the reads, and the best known log-likelihood of each variant in sorted order."""
    fits = pd.read_csv(REFERENCE_DIRECTORY / "mito_fits.csv").sort_values("variant")
    return pd.read_csv(REFERENCE_DIRECTORY / "mito_variants.csv.gz"), fits["log_likelihood"].to_numpy()


def pad_mitochondria(reads):
    """Return `alt` and `depth` of shape (variants, cells), with NaN as padding."""
    indexed = reads.assign(cell_index=reads.groupby("variant").cumcount())
    wide = indexed.pivot(index="variant", columns="cell_index", values=["alt", "depth"])
    return wide["alt"].to_numpy(float), wide["depth"].to_numpy(float)


def _convert_reference_errors(case):
    """Return the reference's standard errors with jaxem's names and shapes, in the reference's component order."""
    names = _PARAMETER_NAMES.get(case["family"], {})
    errors = {"weights": np.array(case["standard_errors"]["weights"], float)}
    for name, values in case["standard_errors"]["parameters"].items():
        if isinstance(values, dict):
            values = np.stack([values[column] for column in case["columns"]], 1)
        values = np.array(values, float)
        if name.endswith("coefficients"):
            prefix = "membership." if name == "weight_coefficients" else ""
            errors[f"{prefix}intercept"] = values[:, 0]
            errors[f"{prefix}coefficients"] = values[:, 1:]
        else:
            errors[names.get(name, name)] = values
    return errors


def pair_standard_errors(case, result, data):
    """Return jaxem's and the reference's standard errors for each parameter, with the components matched.

    The reference lists components by decreasing weight, and its first one is the reference class of the weights.
    """
    order = np.argsort(-result.weights)
    actual = dict(result.standard_errors(data))
    if result.membership is not None and order[0] != 0:
        # With two classes, exchanging the reference class negates the other's coefficients and keeps their errors.
        assert result.k == 2
        actual["membership"] = {name: values[::-1] for name, values in actual["membership"].items()}
    actual |= {f"membership.{name}": values for name, values in actual.pop("membership", {}).items()}
    expected = _convert_reference_errors(case)
    if case.get("fixed_df"):
        expected["df"] = np.zeros(result.k)
    assert actual.keys() == expected.keys(), f"parameters {sorted(actual)} differ from {sorted(expected)}"

    def align_errors(name):
        is_tied = name == "covariance" and case["covariance"] == "tied"
        return np.reshape(actual[name] if is_tied else actual[name][order], expected[name].shape)

    return {name: (align_errors(name), expected[name]) for name in expected}


def compute_error_discrepancies(case, result, data):
    """Return, for each parameter, the largest relative difference from the reference's standard errors.

    The optimum must be interior. The reference's null errors are then those of fixed values, for which jaxem gives 0.
    """
    return {
        name: np.max(np.abs(actual - np.nan_to_num(expected)) / np.fmax(expected, 1e-10))
        for name, (actual, expected) in pair_standard_errors(case, result, data).items()
    }
