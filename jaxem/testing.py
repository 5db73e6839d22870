"""The contract that every family must satisfy, as a test that also runs on user-defined families."""

__lazy_modules__ = ["numpyro", "scipy"]

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.testing import assert_allclose, assert_array_less
from numpy.typing import ArrayLike
from numpyro import distributions as dist
from numpyro import handlers
from scipy import stats
from scipy.special import logsumexp

from jaxem.api.fit import fit, fit_without_warning
from jaxem.bayesian.model import numpyro_model
from jaxem.data.container import Data
from jaxem.families.base import Family, Params
from jaxem.model.mixture import Mixture
from jaxem.numerics.arrays import AnyArray, HostArray, Shape
from jaxem.numerics.pytree import replace
from jaxem.results.result import Result

__all__ = ["check_family"]

type ComponentParams = Mapping[str, ArrayLike]
type FrozenDistribution = Any  # SciPy's frozen distributions have no common base class

_SEED = 0
_TRUE_WEIGHTS = np.array([0.4, 0.6])
_PADDING_VALUES = np.array([np.nan, -np.inf, np.inf, -1e30, 1e30, 0, -0.5] * 2)  # most are outside any bounded support
_MONOTONICITY_ITERATIONS = 24  # well-separated components converge within this many

_LOG_PROB_RTOL = 1e-7  # SciPy's densities cancel at large arguments
_LOG_LIKELIHOOD_RTOL = 1e-8  # those errors average out over the rows
_NUMPYRO_RTOL = 1e-6  # some of NumPyro's special functions are approximations
_ROUNDING_RTOL = 1e-9  # between two log-likelihoods that differ only in the order of their sums
_ESTIMATE_RTOL = 1e-4  # between two converged fits of one optimum
_ESTIMATE_ATOL = 1e-6  # likewise, for estimates near 0
_GRADIENT_ATOL = 2e-3  # an error of one row in a sum of the M-step gives a gradient near 1
_WEIGHT_ATOL = 0.12  # 5 standard errors at the default n
_FALSE_ALARM_PROBABILITY = 1e-4  # of the likelihood ratio test against the true parameters
_MAX_Z_SCORE = 4  # about the same false alarm probability
_MAX_SINGLE_START_GAP = 1  # in log-likelihood; a larger gap means a different optimum or very slow convergence

_PADDING_ADVICE = (
    "The solver fills such rows with a value from the family's support. Check that `support` is declared, that the "
    "density and its gradient are finite on all of it, and that every sum over rows uses the responsibilities and "
    "`view.mask_missing`"
)


class _Case(NamedTuple):
    """A two-component mixture, and rows that SciPy sampled from it."""

    model: Mixture
    truth: Sequence[ComponentParams]
    build_reference: Callable[..., FrozenDistribution]
    data_fields: Mapping[str, ArrayLike]
    y: HostArray

    @property
    def data(self) -> Data:
        return Data(self.y, **self.data_fields)

    def compute_reference_log_prob(
        self, weights: ArrayLike, components: Sequence[ComponentParams], y: AnyArray
    ) -> HostArray:
        """Compute SciPy's log-density of each row under a mixture."""
        log_probs = []
        for params in components:
            distribution = self.build_reference(**params)
            compute_log_prob = distribution.logpmf if hasattr(distribution, "logpmf") else distribution.logpdf
            log_probs.append(compute_log_prob(y).reshape(len(y), -1).sum(1))
        return np.asarray(logsumexp(log_probs, axis=0, b=np.asarray(weights)[:, None]))

    def compute_fitted_log_prob(self, result: Result, y: AnyArray) -> HostArray:
        """Compute SciPy's log-density of each row at the estimates in `result`."""
        parameters = self.model.families[0].parameters
        params = cast(Mapping[str, HostArray], result.params)
        components = [
            {name: values if parameters[name].tied else values[index] for name, values in params.items()}
            for index in range(len(_TRUE_WEIGHTS))
        ]
        return self.compute_reference_log_prob(result.weights, components, y)


class _Outputs(NamedTuple):
    result: Result
    log_prob: AnyArray
    standard_errors: AnyArray


def _get_sample_shape(distribution: FrozenDistribution, row_count: int) -> Shape:
    """Return the `size` of `rvs`, which for a scalar distribution includes the shape of its parameters."""
    arguments = (*distribution.args, *distribution.kwds.values()) if hasattr(distribution, "kwds") else ()
    shape = np.broadcast_shapes(*map(np.shape, arguments))
    return shape if shape[:1] == (row_count,) else (row_count, *shape)


def _sample_mixture(components: Sequence[FrozenDistribution], row_count: int) -> HostArray:
    rng = np.random.default_rng(_SEED)
    first, second = (
        np.asarray(component.rvs(_get_sample_shape(component, row_count), random_state=rng), float)
        for component in components
    )
    return np.where(rng.random(row_count) < _TRUE_WEIGHTS[0], first.T, second.T).T


def _select_rows(data: Data, indices: HostArray) -> Data:
    return data.map_fields(lambda values: values[indices])


def _assert_same_fit(actual: Result, expected: Result, message: str) -> None:
    assert_allclose(
        actual.log_likelihood, expected.log_likelihood, rtol=_ROUNDING_RTOL, err_msg=f"{message} (log_likelihood)"
    )
    for site, values in actual.sites.items():
        assert_allclose(
            values, expected.sites[site], rtol=_ESTIMATE_RTOL, atol=_ESTIMATE_ATOL, err_msg=f"{message} ({site})"
        )


def _append_rows(data: Data, values: HostArray, weight: float) -> Data:
    """Append a row of the given `sample_weight` for each of `values`, which fills all its columns of `y`."""
    row_count = len(data.y)
    indices = np.arange(row_count + len(values))
    extended = _select_rows(data, indices % row_count)
    y = np.array(extended.y)
    y[row_count:].T[...] = values
    return replace(extended, y=y, sample_weight=np.where(indices < row_count, 1.0, weight))


def _check_padding(case: _Case) -> None:
    """Compare a fit of exactly the n rows with fits that also have padding rows or missing rows.

    They run under `jit`, because a direct call adds padding of its own.
    """
    row_count = len(case.y)

    @jax.jit
    def compute_outputs(data: Data) -> _Outputs:
        result = fit(case.model, data)
        standard_errors = jnp.concatenate([jnp.ravel(values) for values in result.standard_errors(data).values()])
        return _Outputs(result, jnp.asarray(result.log_prob(data))[:row_count], standard_errors)

    datasets = {
        "padding rows of weight 0": _append_rows(case.data, _PADDING_VALUES, weight=0),
        "padding for missing values": _append_rows(case.data, np.full_like(_PADDING_VALUES, np.nan), weight=1),
    }
    with jax.enable_x64(True):
        expected = jax.device_get(compute_outputs(case.data))
        _check_unpadded_outputs(expected)
        for description, data in datasets.items():
            _assert_same_outputs(jax.device_get(compute_outputs(data)), expected, description)


def _check_unpadded_outputs(outputs: _Outputs) -> None:
    assert outputs.result.converged, f"the default fit failed under jit:\n{outputs.result}"
    assert np.isfinite(np.asarray(outputs.log_prob)).all(), "log_prob is not finite at the fit"
    is_regular = outputs.result.identified and not outputs.result.on_boundary
    standard_errors = np.asarray(outputs.standard_errors)
    assert not is_regular or np.isfinite(standard_errors).all(), "standard errors are not finite at the fit"


def _assert_same_outputs(actual: _Outputs, expected: _Outputs, description: str) -> None:
    message = f"the fit changes with {description}. {_PADDING_ADVICE}"
    assert actual.result.converged, f"{message}:\n{actual.result}"
    _assert_same_fit(actual.result, expected.result, message)
    for name in ("log_prob", "standard_errors"):
        assert_allclose(
            getattr(actual, name),
            getattr(expected, name),
            rtol=_ESTIMATE_RTOL,
            atol=_ESTIMATE_ATOL,
            err_msg=f"{message} ({name})",
        )


def _check_density(case: _Case, result: Result) -> None:
    expected = case.compute_fitted_log_prob(result, case.y)
    assert_allclose(result.log_prob(case.data), expected, rtol=_LOG_PROB_RTOL, err_msg="log_prob differs from SciPy's")
    assert_allclose(
        result.log_likelihood, expected.sum(), rtol=_LOG_LIKELIHOOD_RTOL, err_msg="log_likelihood differs from SciPy's"
    )


def _check_parameter_recovery(case: _Case, result: Result) -> None:
    """Twice the fit's gain over the true parameters is chi-squared, and so is neither negative nor large."""
    gain = result.log_likelihood - case.compute_reference_log_prob(_TRUE_WEIGHTS, case.truth, case.y).sum()
    max_gain = stats.chi2.isf(_FALSE_ALARM_PROBABILITY, result.n_parameters) / 2
    assert 0 <= gain <= max_gain, f"log_likelihood is {gain:.2f} above that of truth; expected 0 to {max_gain:.2f}"
    assert_allclose(
        np.sort(result.weights), _TRUE_WEIGHTS, atol=_WEIGHT_ATOL, err_msg="the mixing weights are not recovered"
    )


def _check_sampling(case: _Case, result: Result) -> None:
    """Rows that the fit samples have the same mean log-density as the rows that it was fitted to."""
    row_count = len(case.y)
    observed = case.compute_fitted_log_prob(result, case.y)
    samples, _ = result.sample(row_count, seed=_SEED, **case.data_fields)
    sampled = case.compute_fitted_log_prob(result, np.asarray(samples))
    standard_error = np.std([observed, sampled]) * (2 / row_count) ** 0.5
    assert_allclose(
        sampled.mean(),
        observed.mean(),
        atol=_MAX_Z_SCORE * standard_error,
        err_msg="the mean log-density of samples differs from that of the data",
    )


def _check_monotonicity(case: _Case, result: Result) -> None:
    for accelerate in (False, True):
        run_start = functools.partial(
            fit_without_warning, case.model, case.data, n_starts=1, tol=0, accelerate=accelerate
        )
        history = np.array(
            [run_start(max_iter=max_iter)[0].log_likelihood for max_iter in range(1, _MONOTONICITY_ITERATIONS + 1)]
        )
        assert_array_less(
            -_ROUNDING_RTOL * abs(history[0]),
            np.diff(history),
            err_msg=f"the log-likelihood decreased in an iteration with accelerate={accelerate}",
        )
        gap = result.log_likelihood - history[-1]
        assert gap < _MAX_SINGLE_START_GAP, (
            f"the first start is {gap:.2f} below the best log-likelihood after {len(history)} iterations "
            f"with accelerate={accelerate}"
        )


def _check_numpyro_stationarity(case: _Case, result: Result) -> None:
    """The NumPyro model has the fit's log-likelihood, and a zero gradient in its unconstrained coordinates."""
    data = case.data

    def trace_model(values: Params) -> dict[str, dict[str, Any]]:
        return dict(handlers.trace(handlers.substitute(numpyro_model(case.model), values)).get_trace(data))

    @jax.jit
    def compute_value_and_gradient(values: Params) -> tuple[Array, Params]:
        transforms = {
            name: dist.biject_to(site["fn"].support)
            for name, site in trace_model(values).items()
            if site["type"] == "sample" and name != "y"
        }

        def compute_log_likelihood(coordinates: Params) -> Array:
            site = trace_model({name: transforms[name](value) for name, value in coordinates.items()})["y"]
            log_prob: Array = site["fn"].log_prob(site["value"])
            return log_prob.sum()

        coordinates = {name: transform.inv(values[name]) for name, transform in transforms.items()}
        value, gradient = jax.value_and_grad(compute_log_likelihood)(coordinates)
        return value, gradient

    with jax.enable_x64(True):
        value, gradient = jax.device_get(compute_value_and_gradient(result.sites))
    assert_allclose(
        value, result.log_likelihood, rtol=_NUMPYRO_RTOL, err_msg="the NumPyro model's log-likelihood differs"
    )
    assert_allclose(
        jax.tree.reduce(np.append, gradient), 0, atol=_GRADIENT_ATOL, err_msg="the NumPyro model's gradient is not zero"
    )


def _stack_equivalent_datasets(data: Data) -> dict[str, HostArray]:
    """Stack the fields of four datasets, of which the last three are equivalent.

    They are the data; their first half twice; that half with weight 2, then padding rows; and that half with weight 2,
    then missing rows.
    """
    indices = np.arange(len(data.y))
    half = len(indices) // 2
    is_first_half = indices < half
    repeated = _select_rows(data, indices % half).get_fields()
    fields = {name: np.stack([values, *[repeated[name]] * 3]) for name, values in data.get_fields().items()}
    fields["y"][2, half:] = -np.inf
    fields["y"][3, half:] = np.nan
    ones = np.ones(len(indices))
    return fields | {"sample_weight": np.stack([ones, ones, 2 * is_first_half, 1 + is_first_half])}


def _check_equivalent_datasets(case: _Case, result: Result) -> None:
    fit_batch = jax.jit(jax.vmap(lambda fields: fit(case.model, Data(**fields))))
    with jax.enable_x64(True):
        batch = jax.device_get(fit_batch(_stack_equivalent_datasets(case.data)))
    assert batch.converged.all(), f"a fit under vmap did not converge; status is {batch.status}"
    _assert_same_fit(batch[0], result, "vmap and a direct call differ")
    _assert_same_fit(batch[2], batch[1], "weighted and repeated rows differ")
    _assert_same_fit(batch[3], batch[1], "missing and omitted rows differ")


def check_family(
    family: Family,
    truth: Sequence[ComponentParams],
    law: Callable[..., FrozenDistribution],
    *,
    n: int = 500,
    **known: ArrayLike,
) -> None:
    """Test a family against SciPy, NumPyro and the solver's invariants, on a simulated two-component mixture.

    The checks are, in order:

    - Padding rows and missing rows change neither the estimates, nor `log_prob`, nor the standard errors.
    - The default fit converges and is identified.
    - The density equals SciPy's.
    - The fit recovers the true parameters.
    - Samples follow the density.
    - No iteration decreases the log-likelihood.
    - The gradient of the NumPyro model is zero at the fit.
    - `vmap` equals a direct call, weighted rows equal repeated rows, and missing rows equal omitted rows.

    Parameters
    ----------
    family : Family
        The family to test.
    truth : sequence of two dicts
        The parameters of two well-separated components, with the shapes of `result.params` less the component axis.
    law : callable
        Maps one component's parameters, as keywords, to a frozen `scipy.stats` distribution.
    n : int, default 500
        The number of rows, which must be even.
    **known : array_like
        The other fields of `Data` that the family needs, such as `trials` or `x`, each a scalar or with n rows.

    Raises
    ------
    AssertionError
        At the first check that fails.

    Examples
    --------
    >>> import jaxem
    >>> from jaxem.testing import check_family
    >>> from scipy import stats
    >>> check_family(jaxem.Poisson(), [{"rate": 2.0}, {"rate": 12.0}], lambda rate: stats.poisson(rate))
    """
    y = _sample_mixture([law(**params) for params in truth], n)
    case = _Case(Mixture(family, len(_TRUE_WEIGHTS)), truth, law, known, y)
    _check_padding(case)  # first, because every direct call pads its rows
    result = fit(case.model, case.data)
    assert result.converged and result.identified, f"the default fit failed:\n{result}"
    _check_density(case, result)
    _check_parameter_recovery(case, result)
    _check_sampling(case, result)
    _check_monotonicity(case, result)
    _check_numpyro_stationarity(case, result)
    _check_equivalent_datasets(case, result)
