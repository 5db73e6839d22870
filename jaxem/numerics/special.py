"""Terms of log-densities that keep their accuracy, and that of their derivatives, at large arguments.

Densities are written as a saturated term minus deviances (Loader 2000, "Fast and accurate computation of binomial
probabilities"), so that no two large numbers are subtracted.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxem.numerics.arrays import cache_trace
from jaxem.numerics.dtypes import select_by_dtype

LOG_2PI = math.log(2 * math.pi)
# B(2j) / (2j (2j - 1)), from the Bernoulli numbers B (Abramowitz and Stegun 1964, 6.1.41).
_STIRLING_COEFFICIENTS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_SERIES_THRESHOLD = 0.2  # below it, t - log(1 + t) cancels
_SERIES_TERM_COUNTS = (3, 7)  # reach the precision of float32 and float64 in the ranges used here
_LOG_SERIES_TERM_COUNT = 9  # reaches float64 precision for mantissas between sqrt(1/2) and sqrt(2)


def get_log_zero_sentinel(like: Array) -> float:
    """Return a finite substitute for log(0): times a count of 0 it is 0, and its softmax stays finite."""
    return select_by_dtype(like, (-1e25, -1e200))


def restore_infinity(log_density: Array) -> Array:
    """Replace values that derive from the sentinel by -inf."""
    return jnp.where(log_density < get_log_zero_sentinel(log_density) * 1e-3, -jnp.inf, log_density)


def get_underflow_threshold(like: Array) -> float:
    """Return the value below which a probability counts as 0, since the square of its reciprocal would overflow."""
    return select_by_dtype(like, (1e-18, 1e-150))


@cache_trace
def compute_safe_log(value: Array) -> Array:
    """Compute log(value), with the sentinel and a zero derivative where `value` underflows."""
    is_zero = value < get_underflow_threshold(value)
    return jnp.where(is_zero, get_log_zero_sentinel(value), jnp.log(jnp.where(is_zero, 1, value)))


def _evaluate_polynomial(x: Array, coefficients: tuple[float, ...]) -> Array:
    """Evaluate by Horner's rule, with the constant term first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _compute_atanh_tail(v: Array, term_count: int) -> Array:
    """Compute 2 atanh(v) - 2 v by its Maclaurin series."""
    square = v * v
    return v * square * _evaluate_polynomial(square, tuple(2 / (2 * j + 3) for j in range(term_count)))


@jax.custom_jvp
def compute_vectorized_log(value: Array) -> Array:
    """Compute log(m 2^e) = e log 2 + 2 atanh((m - 1) / (m + 1)) of a positive, normal number.

    XLA's own float64 logarithm calls libm once for each element.
    """
    if value.dtype != np.float64:
        return jnp.log(value)
    bits = lax.bitcast_convert_type(value, np.int64)
    exponent = (bits - np.float64(math.sqrt(0.5)).view(np.int64)) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), np.float64)
    v = (mantissa - 1) / (mantissa + 1)
    log_mantissa = 2 * v + _compute_atanh_tail(v, _LOG_SERIES_TERM_COUNT)
    return exponent.astype(np.int32).astype(np.float64) * math.log(2) + log_mantissa


compute_vectorized_log.defjvps(lambda tangent, _, value: tangent / value)


def _compute_log1p_remainder(t: Array) -> Array:
    """Compute t - log(1 + t) for small t, as t v - (2 atanh(v) - 2 v) with v = t / (2 + t)."""
    v = t / (2 + t)
    return t * v - _compute_atanh_tail(v, select_by_dtype(t, _SERIES_TERM_COUNTS))


@jax.custom_jvp
def _evaluate_deviance(count: Array, mean: Array, difference: Array) -> Array:
    is_positive = count > 0
    divisor = jnp.where(is_positive, count, 1)
    t = difference / divisor
    is_small = jnp.abs(t) < _SERIES_THRESHOLD
    remainder = jnp.where(is_small, _compute_log1p_remainder(t), t - compute_safe_log(mean / divisor))
    return jnp.where(is_positive, count * remainder, mean)


@functools.partial(_evaluate_deviance.defjvp, symbolic_zeros=True)
def _differentiate_deviance(
    primals: tuple[Array, Array, Array], tangents: tuple[Array | SymbolicZero, ...]
) -> tuple[Array, Array]:
    """Express the derivatives through the value; differentiating the series compiles several times slower."""
    count, mean, difference = primals
    value = _evaluate_deviance(*primals)
    count_tangent, mean_tangent, difference_tangent = (0.0 if isinstance(t, SymbolicZero) else t for t in tangents)
    is_regular = (count > 0) & (mean > get_underflow_threshold(mean) * count)
    mean_derivative = jnp.where(is_regular, difference / jnp.where(is_regular, mean, 1), 1)
    if isinstance(tangents[0], SymbolicZero):
        return value, mean_derivative * mean_tangent
    # Where count and mean are large and move together, only their difference keeps its digits.
    is_small = jnp.abs(difference) < _SERIES_THRESHOLD * count
    numerator = value - difference * jnp.where(is_small, mean_derivative, 1)
    count_derivative = jnp.where(is_regular, numerator / jnp.where(is_regular, count, 1), 0)
    mean_term = mean_derivative * jnp.where(is_small, difference_tangent, mean_tangent)
    return value, mean_term + count_derivative * count_tangent


@cache_trace
def compute_deviance(count: Array, mean: Array, difference: Array | None = None) -> Array:
    """Compute count log(count / mean) + mean - count. Pass `difference`, mean - count, if it is known more exactly."""
    return _evaluate_deviance(count, mean, mean - count if difference is None else difference)


@cache_trace
def compute_scaled_log1p(value: Array, scale: Array) -> Array:
    """Compute scale log(1 + value / scale), with a derivative in `scale` that stays accurate as it grows."""
    t = value / scale
    is_small = t < _SERIES_THRESHOLD
    series = value - scale * _compute_log1p_remainder(jnp.where(is_small, t, 0))
    return jnp.where(is_small, series, scale * jnp.log1p(t))


def _shift_argument(x: Array) -> tuple[Array, Array, Array, list[Array]]:
    """Prepare lgamma(x) = lgamma(x + 8) - log(x (x + 1) ... (x + 7)), which is applied below 8.

    Returns the mask of such arguments, those arguments, 1 / (shifted x), and the products of pairs of factors.
    """
    is_small = x < 8
    small_x = jnp.where(is_small, x, 1)
    pair = small_x * (small_x + 7)
    return is_small, small_x, 1 / jnp.where(is_small, x + 8, x), [pair, pair + 6, pair + 10, pair + 12]


def _get_stirling_coefficients(like: Array) -> tuple[float, ...]:
    return _STIRLING_COEFFICIENTS[: select_by_dtype(like, _SERIES_TERM_COUNTS)]


@jax.custom_jvp
def compute_stirling_remainder(x: Array) -> Array:
    """Compute lgamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2) for x > 0, by Stirling's series."""
    is_small, small_x, inverse, pairs = _shift_argument(x)
    series = inverse * _evaluate_polynomial(inverse * inverse, _get_stirling_coefficients(x))
    shift = (small_x - 0.5) * jnp.log(1 + 8 / small_x) - jnp.log(math.prod(pairs) * inverse**8) - 8
    return series + jnp.where(is_small, shift, 0)


@jax.custom_jvp
def _compute_remainder_gradient(x: Array) -> Array:
    is_small, small_x, inverse, pairs = _shift_argument(x)
    coefficients = tuple(-(2 * j + 1) * c for j, c in enumerate(_get_stirling_coefficients(x)))
    shift = jnp.log(1 + 8 / small_x) + 4 * inverse / small_x - (2 * small_x + 7) * sum(1 / pair for pair in pairs)
    return inverse * inverse * _evaluate_polynomial(inverse * inverse, coefficients) + jnp.where(is_small, shift, 0)


def _compute_remainder_second_derivative(x: Array) -> Array:
    is_small, small_x, inverse, pairs = _shift_argument(x)
    coefficients = tuple((2 * j + 1) * (2 * j + 2) * c for j, c in enumerate(_get_stirling_coefficients(x)))
    squares = sum(((2 * small_x + 7) ** 2 - 2 * pair) / (pair * pair) for pair in pairs)
    shift = squares + inverse + 0.5 * inverse * inverse - (small_x + 0.5) / (small_x * small_x)
    return inverse**3 * _evaluate_polynomial(inverse * inverse, coefficients) + jnp.where(is_small, shift, 0)


compute_stirling_remainder.defjvps(lambda tangent, _, x: tangent * _compute_remainder_gradient(x))
_compute_remainder_gradient.defjvps(lambda tangent, _, x: tangent * _compute_remainder_second_derivative(x))


@cache_trace
def compute_saturated_poisson(count: Array) -> Array:
    """Compute log Poisson(count | mean=count) = -log(2 pi count) / 2 - stirling_remainder(count)."""
    is_positive = count > 0
    safe_count = jnp.where(is_positive, count, 1)
    log_prob = -0.5 * (LOG_2PI + jnp.log(safe_count)) - compute_stirling_remainder(safe_count)
    return jnp.where(is_positive, log_prob, 0)
