"""Simulated mixtures that are hard for a search over starts, and the score of a default fit on them.

Each scenario has a fixed k and row count, so that its datasets share compiled programs. The generating components are
kept apart, so that each of them gains more log-likelihood than its parameters cost.
"""

import time
import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.spatial.distance import pdist

import jaxem

# A fit is spurious if it has a weight below SPURIOUS_WEIGHT although every generating weight is at least
# LARGE_WEIGHT, unless its log-likelihood exceeds the reference by SIGNIFICANT_GAIN.
SPURIOUS_WEIGHT = 0.04
LARGE_WEIGHT = 0.15
SIGNIFICANT_GAIN = 10.0


class RecoveryCase(NamedTuple):
    model: jaxem.Mixture
    data: jaxem.Data
    init: dict[str, Any]  # the generating parameters, with "weights"


class RecoveryScore(NamedTuple):
    shortfall: float  # the reference log-likelihood minus that of the default fit; inf if that did not converge
    is_spurious: bool
    n_starts: int
    seconds: float


def _sample_labels(rng, proportions, unit_count):
    """Return shuffled labels whose counts are proportional to `proportions`, and the weights that they realize."""
    expected_counts = unit_count * np.asarray(proportions) / np.sum(proportions)
    counts = np.floor(expected_counts).astype(int)
    counts[np.argsort(counts - expected_counts)[: unit_count - counts.sum()]] += 1
    return rng.permutation(np.repeat(np.arange(len(counts)), counts)), counts / unit_count


def _sample_logistic_labels(rng, k, row_count):
    """Return labels, two membership covariates, and the "weights" and "membership" entries of `init`."""
    membership_x = rng.normal(size=(row_count, 2))
    # Equally spaced directions give all classes the same expected weight.
    angles = 2 * np.pi * (rng.random() + np.arange(k) / k)
    coefficients = rng.uniform(0.5, 1.2) * np.column_stack([np.cos(angles), np.sin(angles)])
    probs = special.softmax(membership_x @ coefficients.T, axis=1)
    membership = {"intercept": np.zeros(k), "coefficients": coefficients - coefficients[0]}
    return _sample_levels(rng, probs), membership_x, {"weights": probs.mean(0), "membership": membership}


def _sample_levels(rng, probs):
    """Return one level index for each distribution on the last axis of `probs`."""
    return rng.multinomial(1, probs).argmax(-1)


def _sample_separated_points(sample_points, min_distance):
    """Call `sample_points` until the entries of its first axis are all at least `min_distance` apart."""
    while True:
        points = sample_points()
        if pdist(points.reshape(len(points), -1)).min() >= min_distance:
            return points


def _sample_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _sample_factor(rng, column_count):
    """Return a factor of a randomly rotated covariance whose principal standard deviations are 0.4 to 1."""
    rotation = np.linalg.qr(rng.normal(size=(column_count, column_count))).Q
    return rotation * rng.uniform(0.4, 1, column_count)


def generate_student_t_distant_component(rng):
    labels, weights = _sample_labels(rng, rng.uniform(1, 1.6, 4), 600)
    distance = _sample_log_uniform(rng, 1e3, 1e6)
    loc = np.append(np.cumsum(rng.uniform(7, 10, 3)), rng.choice([-1, 1]) * distance)
    scale = np.append(rng.uniform(0.6, 1.2, 3), _sample_log_uniform(rng, 1, distance / 50))
    df = rng.uniform(3, 6, 4)
    y = loc[labels] + scale[labels] * rng.standard_t(df[labels])
    init = {"weights": weights, "df": df, "loc": loc, "scale": scale}
    return RecoveryCase(jaxem.Mixture(jaxem.StudentT(), 4), jaxem.Data(y), init)


def generate_gamma_geometric_scales(rng):
    labels, weights = _sample_labels(rng, rng.permutation(0.6 ** np.arange(6)), 800)
    concentration = rng.uniform(10, 40, 6)
    rate = concentration / (1e-3 * np.cumprod(rng.uniform(4, 12, 6)))
    y = rng.gamma(concentration[labels], 1 / rate[labels])
    init = {"weights": weights, "concentration": concentration, "rate": rate}
    return RecoveryCase(jaxem.Mixture(jaxem.Gamma(), 6), jaxem.Data(y), init)


def generate_beta_narrow_peaks(rng):
    labels, weights = _sample_labels(rng, [7, 1, 1, 1], 800)
    mean = np.append(0.5, _sample_separated_points(lambda: rng.uniform(0.1, 0.9, 3), 0.1))
    concentration = np.append(rng.uniform(3, 6), _sample_log_uniform(rng, 1e4, 2e5, 3))
    concentration1, concentration0 = mean * concentration, (1 - mean) * concentration
    y = rng.beta(concentration1[labels], concentration0[labels])
    init = {"weights": weights, "concentration1": concentration1, "concentration0": concentration0}
    return RecoveryCase(jaxem.Mixture(jaxem.Beta(), 4), jaxem.Data(y), init)


def generate_weibull_small_isolated_component(rng):
    isolated_count = rng.integers(6, 15)
    labels, weights = _sample_labels(rng, [280, 220 - isolated_count, isolated_count], 500)
    scale = np.cumprod([10, rng.uniform(4, 6), rng.uniform(4, 20)])
    concentration = np.array([rng.uniform(1.5, 3), rng.uniform(4, 7), _sample_log_uniform(rng, 10, 200)])
    y = scale[labels] * rng.weibull(concentration[labels])
    init = {"weights": weights, "scale": scale, "concentration": concentration}
    return RecoveryCase(jaxem.Mixture(jaxem.Weibull(), 3), jaxem.Data(y), init)


def generate_negative_binomial_geometric_scales(rng):
    labels, weights = _sample_labels(rng, rng.permutation(0.6 ** np.arange(5)), 700)
    mean = 0.5 * np.cumprod(rng.uniform(6, 14, 5))
    concentration = rng.uniform(8, 25, 5)
    exposure = _sample_log_uniform(rng, 0.5, 4, 700)
    y = rng.poisson(exposure * rng.gamma(concentration[labels], (mean / concentration)[labels]))
    init = {"weights": weights, "mean": mean, "concentration": concentration}
    return RecoveryCase(jaxem.Mixture(jaxem.NegativeBinomial(), 5), jaxem.Data(y, exposure=exposure), init)


def generate_binomial_many_components(rng):
    labels, weights = _sample_labels(rng, _sample_log_uniform(rng, 1, 8, 9), 900)
    # The arcsine transform stabilizes the variance: an angle's standard deviation is 0.5 / sqrt(trials).
    probs = np.sin(np.linspace(0.07, 1.4, 9) + rng.uniform(-0.02, 0.02, 9)) ** 2
    trials = _sample_log_uniform(rng, 60, 3000, 900).astype(int)
    data = jaxem.Data(rng.binomial(trials, probs[labels]), trials=trials)
    return RecoveryCase(jaxem.Mixture(jaxem.Binomial(), 9), data, {"weights": weights, "probs": probs})


def generate_multinomial_few_rows_per_parameter(rng):
    labels, weights = _sample_labels(rng, rng.uniform(1, 3, 7), 300)
    # Distances between square roots of probabilities are proportional to Hellinger distances.
    probs = _sample_separated_points(lambda: np.sqrt(rng.dirichlet(np.full(25, 1.0), 7)), 0.55) ** 2
    y = rng.multinomial(rng.integers(25, 70, 300), probs[labels])
    return RecoveryCase(jaxem.Mixture(jaxem.Multinomial(), 7), jaxem.Data(y), {"weights": weights, "probs": probs})


def generate_categorical_many_components(rng):
    labels, weights = _sample_labels(rng, 0.8 ** np.arange(8), 1000)
    # Any two classes have different modal levels in at least 6 of the 10 columns.
    is_modal_level = _sample_separated_points(lambda: np.eye(4)[rng.integers(4, size=(8, 10))], 3.4)
    modal_probs = rng.uniform(0.7, 0.85, (8, 10, 1))
    probs = np.where(is_modal_level, modal_probs, (1 - modal_probs) / 3)
    model = jaxem.Mixture(jaxem.Categorical(levels=[0, 1, 2, 3]), 8)
    return RecoveryCase(model, jaxem.Data(_sample_levels(rng, probs[labels])), {"weights": weights, "probs": probs})


def generate_diagonal_narrow_peak(rng):
    labels, weights = _sample_labels(rng, [1, rng.uniform(0.04, 0.12)], 600)
    loc = np.stack([np.zeros(5), rng.uniform(-0.8, 0.8, 5)])
    scale = np.stack([np.ones(5), _sample_log_uniform(rng, 0.01, 0.1, 5)])
    model = jaxem.Mixture(jaxem.MultivariateNormal("diag"), 2)
    init = {"weights": weights, "loc": loc, "covariance": scale**2}
    return RecoveryCase(model, jaxem.Data(rng.normal(loc[labels], scale[labels])), init)


def generate_tied_many_components_missing_values(rng):
    labels, weights = _sample_labels(rng, _sample_log_uniform(rng, 1, 6, 10), 800)
    factor = _sample_factor(rng, 4)
    loc = _sample_separated_points(lambda: rng.normal(0, 4.5, (10, 4)), 5) @ factor.T
    y = loc[labels] + rng.normal(size=(800, 4)) @ factor.T
    is_missing = rng.random(y.shape) < 0.15
    is_missing[np.arange(800), rng.integers(4, size=800)] = False  # every row keeps at least one value
    model = jaxem.Mixture(jaxem.MultivariateNormal("tied"), 10)
    init = {"weights": weights, "loc": loc, "covariance": factor @ factor.T}
    return RecoveryCase(model, jaxem.Data(np.where(is_missing, np.nan, y)), init)


def generate_multivariate_t_geometric_scales(rng):
    labels, weights = _sample_labels(rng, rng.uniform(1, 1.3, 5), 600)
    scale = np.cumprod(rng.uniform(2.5, 5, 5))
    directions = rng.normal(size=(5, 3))
    loc = 6 * scale[:, None] * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    factors = np.stack([value * _sample_factor(rng, 3) for value in scale])
    df = rng.uniform(3, 7, 5)
    residuals = rng.normal(size=(600, 3)) * np.sqrt(df[labels] / rng.chisquare(df[labels]))[:, None]
    y = loc[labels] + np.matvec(factors[labels], residuals)
    init = {"weights": weights, "df": df, "loc": loc, "scale_matrix": factors @ factors.mT}
    return RecoveryCase(jaxem.Mixture(jaxem.MultivariateStudentT(), 5), jaxem.Data(y), init)


def generate_independent_log_normal_narrow_peak(rng):
    """The last component is a narrow peak in the LogNormal column, and equals the first in the other columns."""
    labels, weights = _sample_labels(rng, [4, 3, 2, 1], 700)
    loc = np.array([3, rng.uniform(4, 5), rng.uniform(7, 9), rng.uniform(2.2, 3.8)])
    scale = np.append(rng.uniform(0.6, 1, 3), _sample_log_uniform(rng, 0.002, 0.02))
    rate = np.array([2, 12, 5, 2]) * rng.uniform(0.8, 1.5)
    probs = rng.dirichlet(np.full(3, 3.0), 3)[[0, 1, 2, 0]]
    columns = {
        "amount": rng.lognormal(loc[labels], scale[labels]),
        "visits": rng.poisson(rate[labels]),
        "plan": _sample_levels(rng, probs[labels]),
    }
    families = {"amount": jaxem.LogNormal(), "visits": jaxem.Poisson(), "plan": jaxem.Categorical(levels=[0, 1, 2])}
    init = {
        "weights": weights,
        "amount": {"loc": loc, "scale": scale},
        "visits": {"rate": rate},
        "plan": {"probs": probs},
    }
    return RecoveryCase(jaxem.Mixture(jaxem.Independent(families), 4), jaxem.Data(columns), init)


def generate_binomial_crossing_regressions_subjects(rng):
    subject_labels, weights = _sample_labels(rng, rng.uniform(1, 3, 6), 240)
    subject = np.repeat(np.arange(240), 3)
    labels = subject_labels[subject]
    intercept = rng.normal(0, 0.5, 6)
    coefficients = _sample_separated_points(lambda: rng.normal(0, 1.2, (6, 4)), 1.8)
    x = rng.normal(size=(720, 4))
    trials = rng.integers(8, 30, 720)
    y = rng.binomial(trials, special.expit(intercept[labels] + np.vecdot(x, coefficients[labels])))
    model = jaxem.Mixture(jaxem.Regression(jaxem.Binomial()), 6)
    init = {"weights": weights, "intercept": intercept, "coefficients": coefficients}
    return RecoveryCase(model, jaxem.Data(y, trials=trials, x=x, subject=subject), init)


def generate_student_t_crossing_regressions_logistic_weights(rng):
    labels, membership_x, init = _sample_logistic_labels(rng, 4, 600)
    intercept = rng.normal(0, 0.3, 4)
    coefficients = _sample_separated_points(lambda: rng.normal(0, 1.5, (4, 4)), 2)
    scale = _sample_log_uniform(rng, 0.05, 0.4, 4)
    df = rng.uniform(3, 6, 4)
    x = rng.normal(size=(600, 4))
    y = intercept[labels] + np.vecdot(x, coefficients[labels]) + scale[labels] * rng.standard_t(df[labels])
    model = jaxem.Mixture(jaxem.Regression(jaxem.StudentT()), 4, weights=jaxem.LogisticWeights())
    init |= {"intercept": intercept, "coefficients": coefficients, "scale": scale, "df": df}
    return RecoveryCase(model, jaxem.Data(y, x=x, membership_x=membership_x), init)


SCENARIOS = {
    generate_case.__name__.removeprefix("generate_"): generate_case
    for generate_case in (
        generate_student_t_distant_component,
        generate_gamma_geometric_scales,
        generate_beta_narrow_peaks,
        generate_weibull_small_isolated_component,
        generate_negative_binomial_geometric_scales,
        generate_binomial_many_components,
        generate_multinomial_few_rows_per_parameter,
        generate_categorical_many_components,
        generate_diagonal_narrow_peak,
        generate_tied_many_components_missing_values,
        generate_multivariate_t_geometric_scales,
        generate_independent_log_normal_narrow_peak,
        generate_binomial_crossing_regressions_subjects,
        generate_student_t_crossing_regressions_logistic_weights,
    )
}


def _fit_case(case, **options):
    with warnings.catch_warnings(action="ignore", category=jaxem.FitWarning):
        return jaxem.fit(case.model, case.data, progress=False, **options)


def fit_reference(case):
    """Return the fit that EM converges to from `case.init`, or one plain EM step from it if EM does not converge."""
    result = _fit_case(case, init=case.init)
    return result if result.converged else _fit_case(case, init=case.init, max_iter=1, tol=0, accelerate=False)


def score_case(case):
    """Compare the default fit of `case` with `fit_reference`."""
    reference_log_likelihood = float(fit_reference(case).log_likelihood)
    assert np.isfinite(reference_log_likelihood), f"the reference log-likelihood is {reference_log_likelihood}"
    start_time = time.perf_counter()
    result = _fit_case(case)
    seconds = time.perf_counter() - start_time
    shortfall = reference_log_likelihood - float(result.log_likelihood) if result.converged else np.inf
    has_extra_small_component = result.weights.min() < SPURIOUS_WEIGHT and case.init["weights"].min() >= LARGE_WEIGHT
    is_spurious = bool(has_extra_small_component and -shortfall < SIGNIFICANT_GAIN)
    return RecoveryScore(shortfall, is_spurious, int(result.n_starts), seconds)
