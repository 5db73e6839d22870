"""Any scalar NumPyro distribution."""

__lazy_modules__ = ["numpyro"]

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro import distributions as dist

from jaxem.families import introspection
from jaxem.families.base import ColumnFamily, Parameter, Params, add_row_axis
from jaxem.families.constructors import construct_distribution
from jaxem.families.dependent_support import compute_masked_log_prob
from jaxem.families.domains import ANGLE, POSITIVE, PROBABILITY, REAL
from jaxem.families.introspection import DistributionClass
from jaxem.families.settings import SettingLike, is_fixed
from jaxem.families.support import REALS, Support, Violations
from jaxem.families.view import (
    BlockData,
    DataScaling,
    compute_weighted_moments,
    sum_observed_responsibilities,
    weighted_mean,
)
from jaxem.numerics.arrays import HostArray, Namespace, divide_safely
from jaxem.numerics.dtypes import get_epsilon
from jaxem.numerics.linalg import sum_weighted_features
from jaxem.numerics.newton import compute_gradient_and_hessian, compute_newton_direction
from jaxem.numerics.special import get_log_zero_sentinel

_START_STEP_COUNT = 30  # enough to reach an optimum from values that were chosen by name alone
_MAX_START_STEP = 2  # after an accepted step; the quadratic model of an unknown density is unreliable farther away
_START_BACKTRACKING_DIVISOR = 4  # shortens the step after a rejected one
_DEFAULT_COORDINATE = 0.5  # interior for every constraint, and off the stationary points that symmetry puts at 0
_MIN_START_RATE = 0.1  # keeps the rate of a component of zeros positive
_MIN_WEIGHT_SUM = 1e-30  # keeps the objective of an empty component finite
_PRIOR_STD_RATIO = 5  # times the scale of a coordinate: nearly flat over its plausible range
_STANDARD_NORMAL_ENTROPY = 1.42  # log(2 pi e) / 2
# The narrowest relative width is ratio * epsilon^exponent. NumPyro's densities cancel earlier than deviances do.
_COLLAPSED_WIDTH_EXPONENT = 0.4
_COLLAPSED_WIDTH_RATIO = 0.03


class _DensityStatistics(NamedTuple):
    weight_sum: Array
    log_prob_sum: Array  # of the transformed observations
    log_magnitude_sum: Array  # of log |y|; 0 unless it is needed


class _AscentState(NamedTuple):
    iterate: Array
    objective: Array
    max_step: Array


def _compute_log(values: Array) -> Array:
    return jnp.log(jnp.maximum(values, np.finfo(values.dtype).tiny))


def _maximize_by_newton(compute_objectives: Callable[[Array], Array], initial: Array, is_free: HostArray) -> Array:
    """Maximize (k, d) independent objectives over (p, k, d) coordinates, by Newton steps with backtracking."""

    def take_step(_: Array, state: _AscentState) -> _AscentState:
        gradient, hessian = compute_gradient_and_hessian(lambda point: compute_objectives(point).sum(), state.iterate)
        step, _is_singular = compute_newton_direction(gradient, hessian, jnp.asarray(is_free), state.max_step)
        candidate = state.iterate + step
        objective = compute_objectives(candidate)
        has_improved = objective > state.objective
        return _AscentState(
            jnp.where(has_improved, candidate, state.iterate),
            jnp.where(has_improved, objective, state.objective),
            jnp.where(has_improved, _MAX_START_STEP, state.max_step / _START_BACKTRACKING_DIVISOR),
        )

    initial_state = _AscentState(initial, jnp.full_like(initial[0], -jnp.inf), jnp.ones_like(initial[0]))
    final_state: _AscentState = lax.fori_loop(0, _START_STEP_COUNT, take_step, initial_state)
    return final_state.iterate


class Custom(ColumnFamily):
    """Components from a scalar NumPyro distribution class, fitted by Newton steps.

    The density is the distribution's `log_prob`.

    Parameters
    ----------
    distribution : type
        A subclass of `numpyro.distributions.Distribution`, such as `dist.Gumbel`.
    **settings : array_like, Shared or numpyro Distribution
        By NumPyro's parameter name: a fixed value, `Shared()` or a prior; free by default. Discrete parameters must be
        fixed, and so must those on which the support depends, such as the `scale` of `Pareto`. In `result.params`
        each has shape (k,), or (k, d) for d columns.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> import numpyro.distributions as dist
    >>> y = np.random.default_rng(0).gumbel(np.repeat([1, 12], 500))
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.Custom(dist.Gumbel), 2), y)
    >>> result.params["loc"].round().tolist()
    [1.0, 12.0]
    """

    def __init__(self, distribution: DistributionClass, /, **settings: SettingLike) -> None:
        introspection.validate_distribution_class(distribution)
        super().__init__({"distribution": distribution}, **settings)
        for name, setting in self.settings.items():
            if not is_fixed(setting) and (reason := introspection.explain_inestimable(distribution, name)):
                raise ValueError(f"{reason}, so give it a fixed value")

    def __repr__(self) -> str:
        return super().__repr__().replace(f"distribution={self.distribution_class!r}", self.distribution_class.__name__)

    @property
    def distribution_class(self) -> DistributionClass:
        return self.options["distribution"]

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        return introspection.read_parameters(self.distribution_class)

    @property
    def support(self) -> Support | None:
        return introspection.read_support(self.distribution_class)

    @property
    def discrete(self) -> bool:
        return introspection.read_support_traits(self.distribution_class).is_discrete

    @property
    def _has_dependent_support(self) -> bool:
        return introspection.read_support_traits(self.distribution_class).is_dependent

    @property
    def _bounds(self) -> tuple[float, float]:
        support = self.support or REALS
        return support.lower, support.upper

    @property
    def _is_circular(self) -> bool:
        return bool(np.allclose(self._bounds, (-math.pi, math.pi)))

    @property
    def _has_log_transform(self) -> bool:
        return self._bounds == (0, math.inf) and not (self.discrete or (self.support or REALS).contains_zero)

    @property
    def _may_have_inflated_std(self) -> bool:
        """Whether a tail as heavy as Levy's may set the data's `std`, with no log transform to shorten it."""
        return self._has_dependent_support and not (self.discrete or self._has_log_transform)

    def explain_nonconvergence(self) -> str | None:
        """Return why more iterations may not help, if the density is known not to be smooth in a free parameter."""
        nonsmooth_classes = (dist.Laplace, dist.AsymmetricLaplace, dist.AsymmetricLaplaceQuantile)
        if not issubclass(self.distribution_class, nonsmooth_classes) or is_fixed(self.settings.get("loc")):
            return None
        return (
            f"EM did not converge: the density of {self.distribution_class.__name__} is not differentiable at loc, so "
            f"Newton steps stall; fix loc, or use a smooth distribution such as dist.SoftLaplace"
        )

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return construct_distribution(self.distribution_class, params)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        """Return a wide Normal prior on the coordinate, centered on the start for the pooled data."""
        constraint = self.parameters[name].domain
        if constraint is ANGLE:
            return dist.Normal(0.0, 2 * math.pi)
        if constraint is PROBABILITY:
            return dist.Beta(1.0, 1.0)
        center = constraint.to_coordinates(self._compute_initial_value(name, scaling.mean, scaling.std, scaling.mean))
        prior = dist.Normal(center, _PRIOR_STD_RATIO * self._get_data_scale(name, scaling))
        if constraint is REAL:
            return prior
        return dist.TransformedDistribution(prior, dist.biject_to(self.distribution_class.arg_constraints[name]))

    def mean(self, params: Params, view: BlockData) -> Array:
        try:
            return jnp.asarray(self.distribution(add_row_axis(params), view).mean)
        except NotImplementedError:
            return jnp.full_like(next(iter(params.values()))[..., None], jnp.nan)

    def compute_elementwise_log_prob(self, params: Params, view: BlockData) -> Array:
        distribution = self.distribution(params, view)
        if self._has_dependent_support:
            log_prob = compute_masked_log_prob(distribution, view.y)
        else:
            log_prob = distribution.log_prob(view.y)
        # With x64 enabled, some NumPyro densities promote float32 arguments.
        return jnp.maximum(log_prob.astype(view.y.dtype), get_log_zero_sentinel(view.y))

    def compute_reference_log_prob(self, params: Params, view: BlockData) -> Array:
        return self.compute_log_prob(params, view)

    def _compute_observed_log_prob(self, params: Params, view: BlockData) -> Array:
        """Return (k, d, n) log-densities, which are 0 where `y` is missing."""
        return view.mask_missing(self.compute_elementwise_log_prob(add_row_axis(params), view))

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> _DensityStatistics:
        log_jacobian = self.transform_observations(view) if self._has_log_transform else 0
        log_prob = self._compute_observed_log_prob(params, view) + log_jacobian
        log_prob_sum = (responsibilities[:, None] * log_prob).sum(-1)
        log_magnitude_sum = jnp.zeros_like(log_prob_sum)
        if self._may_have_inflated_std:
            log_magnitude_sum = sum_weighted_features(
                responsibilities, view.mask_missing(_compute_log(jnp.abs(view.y)))
            )
        weight_sum = sum_observed_responsibilities(view, responsibilities)
        return _DensityStatistics(weight_sum, log_prob_sum, log_magnitude_sum)

    def widths(self, params: Params, statistics: _DensityStatistics, scaling: DataScaling) -> tuple[Array, Array]:
        """Return exp(H - log(2 pi e) / 2): the standard deviation of a Normal with the component's entropy H."""
        width = jnp.exp(-divide_safely(statistics.log_prob_sum, statistics.weight_sum) - _STANDARD_NORMAL_ENTROPY)
        min_relative_width = get_epsilon(width) ** _COLLAPSED_WIDTH_EXPONENT * _COLLAPSED_WIDTH_RATIO
        reference = jnp.ones_like(scaling.std) if self._has_log_transform else scaling.std
        if self._may_have_inflated_std:
            geometric_mean = jnp.exp(divide_safely(statistics.log_magnitude_sum, statistics.weight_sum))
            reference = jnp.minimum(reference, geometric_mean)
        return width, width < min_relative_width * reference

    def _compute_initial_value(self, name: str, mean: Array, std: Array, circular_mean: Array) -> Array:
        """Choose a value from the parameter's conventional name and the moments of the transformed observations."""
        constraint = self.parameters[name].domain
        magnitude = jnp.exp(mean) if self._has_log_transform else std
        if name == "loc" and constraint in (REAL, ANGLE):
            return circular_mean if constraint is ANGLE else mean
        if name == "scale" and constraint is POSITIVE:
            return std if "loc" in self.parameters else magnitude
        if name in ("rate", "mean") and constraint is POSITIVE:
            if self.discrete:
                return jnp.abs(mean) + _MIN_START_RATE
            return magnitude if name == "mean" else 1 / magnitude
        return constraint.from_coordinates(jnp.full_like(mean, _DEFAULT_COORDINATE))

    def _get_data_scale(self, name: str, scaling: DataScaling) -> Array:
        """Return the (d,) scale of a parameter's coordinate, for when the other parameters are unknown."""
        return scaling.std if name == "loc" and not self._is_circular else jnp.ones_like(scaling.std)

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        scales = {name: self._get_data_scale(name, scaling) for name in params}
        if {"loc", "scale"} <= params.keys():
            scales["loc"] = params["scale"]
        return scales

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        mean, variance = compute_weighted_moments(self.transform_observations(view), view, responsibilities)
        mean_sine = weighted_mean(jnp.sin(view.y), view, responsibilities)
        mean_cosine = weighted_mean(jnp.cos(view.y), view, responsibilities)
        moments = (mean, jnp.sqrt(variance), jnp.arctan2(mean_sine, mean_cosine))
        return {name: self._compute_initial_value(name, *moments) for name in self.parameters}

    def refine_start(
        self, params: Params, fixed_masks: Mapping[str, HostArray], view: BlockData, responsibilities: Array
    ) -> Params:
        """Maximize each component's weighted mean log-density over its free parameters."""
        constraints = {name: each.domain for name, each in self.parameters.items() if not fixed_masks[name].all()}
        if not constraints:
            return params
        is_free = np.stack([~fixed_masks[name] for name in constraints])
        scales = jnp.stack([self._get_data_scale(name, view.scaling) for name in constraints])[:, None]
        weights = view.mask_missing(responsibilities[:, None])
        if self._has_dependent_support:  # the log-zero sentinel of an excluded row would absorb the other terms
            weights = jnp.where(
                self._compute_observed_log_prob(params, view) > get_log_zero_sentinel(view.y), weights, 0
            )
        weights /= weights.sum(-1, keepdims=True).clip(_MIN_WEIGHT_SUM)

        def convert_to_params(iterate: Array) -> Params:
            return params | {
                name: jnp.where(fixed_masks[name], params[name], constraints[name].from_coordinates(coordinate))
                for name, coordinate in zip(constraints, iterate * scales, strict=True)
            }

        def compute_objectives(iterate: Array) -> Array:
            return (weights * self._compute_observed_log_prob(convert_to_params(iterate), view)).sum(-1)

        initial = jnp.stack([constraints[name].to_coordinates(params[name]) for name in constraints]) / scales
        initial = jnp.where(is_free, initial, _DEFAULT_COORDINATE)  # a fixed value may have an infinite coordinate
        return convert_to_params(_maximize_by_newton(compute_objectives, initial, is_free))

    def transform_observations(self, view: BlockData) -> Array:
        return _compute_log(view.y) if self._has_log_transform else view.y

    def compute_embedding(self, view: BlockData, row_weight: Array) -> Array:
        if not self._is_circular:
            return super().compute_embedding(view, row_weight)
        features = jnp.concatenate([view.mask_missing(jnp.sin(view.y)), view.mask_missing(jnp.cos(view.y))])
        return features - divide_safely((features * row_weight).sum(1, keepdims=True), row_weight.sum())

    def faults(self, view: BlockData, xp: Namespace) -> Violations:
        if self._has_dependent_support:
            yield from super().faults(view, xp)
        else:  # NumPyro's own check also covers supports that are not intervals
            is_in_support = xp.asarray(self.distribution_class.support(view.y))
            yield ~is_in_support, f"it is outside the support of {self.distribution_class.__name__}"

    def is_identifiable(self, column_count: int) -> bool:
        return False
