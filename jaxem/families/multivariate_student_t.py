"""The multivariate Student's t distribution."""

__lazy_modules__ = ["numpyro"]

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln
from numpyro import distributions as dist

from jaxem.families import elliptical, student_t
from jaxem.families.base import Family, Params
from jaxem.families.location_scale import ScatterStatistics, build_default_location_prior
from jaxem.families.protocols import RatioUpdate
from jaxem.families.settings import SettingLike
from jaxem.families.support import REALS
from jaxem.families.view import BlockData, DataScaling


class MultivariateStudentT(Family):
    """Heavy-tailed rows with center `loc`, shape `scale_matrix` and `df` degrees of freedom.

    The density is proportional to ``(1 + q / df)^(-(df + d) / 2) / sqrt(det S)``, where S is `scale_matrix` and
    ``q = (y - loc)' S^-1 (y - loc)``. If the tails are no heavier than a Normal's, `df` ends at 1e12 (1e8 in float32).

    Parameters
    ----------
    df, loc, scale_matrix : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` their shapes are (k,), (k, d) and
        (k, d, d).

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> from scipy import stats
    >>> noise = stats.multivariate_t([0, 0], df=4).rvs(1000, random_state=0)
    >>> y = noise + np.repeat([[1, 2], [12, 8]], 500, axis=0)
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.MultivariateStudentT(df=4), 2), y)
    >>> result.params["loc"].round().tolist()
    [[1.0, 2.0], [12.0, 8.0]]
    """

    parameters = {"df": student_t.DF, "loc": elliptical.LOC_VECTOR, "scale_matrix": elliptical.SCALE_MATRIX}
    support = REALS

    def __init__(self, df: SettingLike = None, loc: SettingLike = None, scale_matrix: SettingLike = None) -> None:
        super().__init__(df=df, loc=loc, scale_matrix=scale_matrix)

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        scale_tril = jnp.linalg.cholesky(params["scale_matrix"])
        return dist.MultivariateStudentT(params["df"], params["loc"], scale_tril, validate_args=False)

    def compute_reference_log_prob(self, params: Params, view: BlockData) -> Array:
        if view.observed_mask is None:
            return super().compute_reference_log_prob(params, view)
        # NumPyro has no marginal of a t, and padding would change its tails, so this is the textbook formula.
        residuals, matrices = elliptical.build_padded_marginals(
            params["loc"], params["scale_matrix"], view.y, view.observed_mask
        )
        squared_distance = (residuals * jnp.linalg.solve(matrices, residuals[..., None])[..., 0]).sum(-1)
        df = params["df"][:, None]
        dimension = view.observed_mask.sum(0)
        exponent = (df + dimension) / 2
        constant = gammaln(exponent) - gammaln(df / 2) - dimension / 2 * jnp.log(df * jnp.pi)
        log_determinant: Array = jnp.linalg.slogdet(matrices)[1]
        return constant - 0.5 * log_determinant - exponent * jnp.log1p(squared_distance / df)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        if name == "df":
            return student_t.build_default_df_prior()
        if name == "loc":
            return build_default_location_prior(scaling)
        return elliptical.build_default_matrix_prior(scaling)

    def mean(self, params: Params, view: BlockData) -> Array:
        return params["loc"][..., None]

    def compute_log_prob(self, params: Params, view: BlockData) -> Array:
        terms = elliptical.compute_mahalanobis(params["loc"], params["scale_matrix"], view)
        log_prob = student_t.compute_standard_t_log_prob(terms.squared_distance, params["df"][:, None], terms.dimension)
        return log_prob - terms.half_log_determinant

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> ScatterStatistics:
        terms = elliptical.compute_mahalanobis(params["loc"], params["scale_matrix"], view)
        precision = student_t.compute_precision_weight(terms.squared_distance, params["df"][:, None], terms.dimension)
        return elliptical.compute_scatter_statistics(
            params["loc"], params["scale_matrix"], view, responsibilities, responsibilities * precision
        )

    def update(
        self, params: Params, statistics: ScatterStatistics, update_ratio: RatioUpdate, scaling: DataScaling
    ) -> Params:
        return elliptical.update_location_and_matrix("scale_matrix", params, statistics, update_ratio, scaling)

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return elliptical.estimate_elements_per_row(k, view)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        loc, scale_matrix = elliptical.compute_start(view, responsibilities)
        return {"df": jnp.full_like(loc[:, 0], student_t.INITIAL_DF), "loc": loc, "scale_matrix": scale_matrix}

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        df_scale = student_t.compute_df_scale(params["df"])
        return {"df": df_scale} | elliptical.compute_coordinate_scales("scale_matrix", params)

    def widths(self, params: Params, statistics: ScatterStatistics, scaling: DataScaling) -> tuple[Array, Array]:
        return elliptical.compute_widths(params["loc"], params["scale_matrix"], scaling)

    def apply_width_floor(self, params: Params, scaling: DataScaling) -> Params:
        return {"scale_matrix": elliptical.apply_matrix_floor(params["loc"], params["scale_matrix"], scaling)}

    def count_exact_fit_rows(self, view: BlockData) -> int:
        return len(view.y)
