"""A regression as least squares on the scale of its link, for starts."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.families.links import Link
from jaxem.families.view import BlockData
from jaxem.numerics.arrays import divide_safely
from jaxem.numerics.control import run_fori_loop
from jaxem.numerics.dtypes import select_by_dtype
from jaxem.numerics.linalg import apply_coefficients, sum_weighted_features
from jaxem.numerics.newton import compute_newton_direction
from jaxem.numerics.pytree import replace
from jaxem.tuning import ByDtype

_RIDGE = ByDtype(1e-5, 1e-8)  # on standardized covariates; defines the fit of a component with too few rows
_MAX_GAUSS_NEWTON_STEP = 1.0  # on the scale of the link, whose inverse is far from linear beyond it
_START_VARIANCE = 0.05  # on that scale; limits the weight of a large count that is in the wrong component
_START_STEP_COUNT = 4  # leaves the terms within their sampling error


def _solve_least_squares(design: Array, targets: Array, weights: Array, max_step: Array) -> Array:
    """Return the (k, d, 1 + p) solutions b of (X' W X + ridge I) b = X' W t, for (k, d, n) targets t and weights W."""
    weights = divide_safely(weights, weights.sum(-1, keepdims=True))
    ridge = select_by_dtype(design, _RIDGE) * np.eye(len(design), dtype=design.dtype)
    hessian = -jnp.moveaxis(sum_weighted_features(weights[:, :, None] * design, design) + ridge, (2, 3), (0, 1))
    rhs = jnp.moveaxis(sum_weighted_features(weights * targets, design), -1, 0)
    magnitude = jnp.abs(rhs).max(0)  # the solver's thresholds are for gradients near 1
    is_free = jnp.ones(rhs.shape, bool)
    step, _ = compute_newton_direction(divide_safely(rhs, magnitude), hessian, is_free, max_step / magnitude)
    return jnp.moveaxis(step * magnitude, 0, -1)


class WorkingModel:
    """The residual is T(y) - T(mean), with T the link's `transform_observations`, so that counts of 0 bias no fit.

    `terms`, of shape (k, d, 1 + p), are the predictor at the mean covariates, and the coefficients of the standardized
    covariates. A row's variance is that of sampling its count plus a given `variance`.
    """

    def __init__(self, link: Link, view: BlockData, is_discrete: bool) -> None:
        self._link = link
        self._view = view
        self._is_discrete = is_discrete
        self._targets = link.transform_observations(view, is_discrete)
        self._sampling_variance = link.compute_sampling_variance(view) if is_discrete else 0
        self.covariates = view.x / view.scaling.covariate_std[:, None]
        self._design = jnp.concatenate([jnp.ones_like(view.y[:1]), self.covariates])

    def _transform_mean(self, predictor: Array) -> Array:
        if not self._is_discrete:
            return predictor
        expected = replace(self._view, y=self._link.compute_finite_mean(predictor, self._view))
        return self._link.transform_observations(expected, is_discrete=True)

    def compute_residuals(self, terms: Array) -> Array:
        """Return (k, d, n) residuals, which are 0 where `y` is missing."""
        return self._view.mask_missing(self._targets - self._transform_mean(apply_coefficients(terms, self._design)))

    def compute_log_prob(self, terms: Array, variance: Array) -> Array:
        """Return (k, n) Normal log-densities of the residuals, up to terms that all components have in common."""
        return (-0.5 * self.compute_residuals(terms) ** 2 / (variance + self._sampling_variance)).sum(1)

    def init_terms(self, k: int) -> Array:
        return jnp.zeros((k, len(self._targets), len(self._design)), self._design.dtype)

    def update_terms(self, terms: Array, weights: Array, variance: Array | float, is_first: Array | bool) -> Array:
        """Take a Gauss-Newton step under (k, n) weights. The first regresses T(y) itself, and needs no start."""
        predictor = apply_coefficients(terms, self._design)
        fitted, slope = jax.jvp(self._transform_mean, (predictor,), (jnp.ones_like(predictor),))
        slope = jnp.where(is_first, 1, slope)
        targets = divide_safely(self._targets - jnp.where(is_first, predictor, fitted), slope)
        weights = self._view.mask_missing(weights[:, None] * slope**2 / (variance + self._sampling_variance))
        max_step = jnp.where(is_first, np.inf, _MAX_GAUSS_NEWTON_STEP).astype(terms.dtype)
        return terms + _solve_least_squares(self._design, targets, weights, max_step)

    def fit_linear_terms(self, weights: Array) -> Array:
        """Regress T(y) on the covariates. That is the whole fit unless `y` holds counts."""
        return self.update_terms(self.init_terms(len(weights)), weights, _START_VARIANCE, is_first=True)

    def fit_terms(self, weights: Array) -> Array:
        if not self._is_discrete:
            return self.fit_linear_terms(weights)

        def take_step(index: Array, terms: Array) -> Array:
            return self.update_terms(terms, weights, _START_VARIANCE, is_first=index == 0)

        terms: Array = run_fori_loop(0, _START_STEP_COUNT, take_step, self.init_terms(len(weights)))
        return terms
