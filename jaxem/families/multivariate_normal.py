"""The multivariate Normal distribution."""

__lazy_modules__ = ["numpyro"]

import math
from collections.abc import Hashable, Mapping
from typing import cast

from jax import Array
from numpyro import distributions as dist

from jaxem.families.base import Family, Parameter, Params
from jaxem.families.covariance import (
    CovarianceStructure,
    DiagonalCovariance,
    FullCovariance,
    SphericalCovariance,
    TiedCovariance,
)
from jaxem.families.eigen_structure import EIGEN_STRUCTURES, MCLUST_NAMES, EigenStructure
from jaxem.families.location_scale import ScatterStatistics, build_default_location_prior
from jaxem.families.protocols import ExponentialFamilyForm, RatioUpdate
from jaxem.families.settings import SettingLike, is_fixed
from jaxem.families.structured_covariance import StructuredCovariance, build_named_covariance
from jaxem.families.support import REALS
from jaxem.families.view import BlockData, DataScaling
from jaxem.numerics.arrays import HostArray
from jaxem.numerics.pytree import create_without_init

__all__ = ["COVARIANCE_STRUCTURES", "MCLUST_NAMES", "MultivariateNormal"]

COVARIANCE_STRUCTURES: dict[str, CovarianceStructure] = {
    "full": FullCovariance(),
    "tied": TiedCovariance(),
    "diag": DiagonalCovariance(),
    "spherical": SphericalCovariance(),
    **{name: build_named_covariance(structure) for name, structure in EIGEN_STRUCTURES.items()},
}


class MultivariateNormal(Family):
    """Rows of real values with mean `loc` and covariance `covariance`.

    The density is ``exp(-(y - loc)' C^-1 (y - loc) / 2) / sqrt(det(2 pi C))``, where C is the covariance matrix.

    Parameters
    ----------
    covariance_type : str, default "full"
        The structure of the covariance: "full", "tied", "diag" or "spherical" as in scikit-learn, or one of mclust's
        14 names, such as "VVE". Their letters say whether the volume, the shape and the orientation are equal in all
        components (E), vary (V), or are those of the identity matrix (I).
    loc : array_like, Shared or numpyro Distribution, optional
        A fixed value, `Shared()` or a prior; free by default. In `result.params` it has shape (k, d).
    covariance : array_like, Shared or numpyro Distribution, optional
        Likewise. Its shape is (k, d, d) for "full", (d, d) for "tied", (k, d) for "diag" and (k,) for "spherical".
        Under mclust's names it has shape (k, d, d), and is always free.
    reg_covar : float, default 0
        Added to every variance in each M-step, as in scikit-learn. It is in the data's units, and the fit is then no
        longer a maximum of the likelihood. The solver is stable without it.

    Examples
    --------
    >>> import jaxem
    >>> import numpy as np
    >>> y = np.random.default_rng(0).normal(np.repeat([[1, 2], [7, 5]], 500, axis=0))
    >>> result = jaxem.fit(jaxem.Mixture(jaxem.MultivariateNormal(), 2), y)
    >>> result.params["loc"].round().tolist()
    [[1.0, 2.0], [7.0, 5.0]]
    >>> result.params["covariance"].shape
    (2, 2, 2)
    """

    support = REALS

    def __init__(
        self,
        covariance_type: str = "full",
        *,
        loc: SettingLike = None,
        covariance: SettingLike = None,
        reg_covar: float = 0.0,
    ) -> None:
        if not isinstance(covariance_type, str) or covariance_type not in COVARIANCE_STRUCTURES:
            raise ValueError(f"covariance_type must be one of {list(COVARIANCE_STRUCTURES)}; got {covariance_type!r}")
        if not 0 <= reg_covar < math.inf:
            raise ValueError(f"reg_covar must be finite and at least 0; got {reg_covar!r}")
        if covariance_type in MCLUST_NAMES and covariance is not None:
            raise ValueError(
                f"covariance cannot be fixed, Shared or given a prior with covariance_type={covariance_type!r}, whose "
                'letters state what the components share; use "full", "tied", "diag" or "spherical"'
            )
        options: dict[str, Hashable] = {"covariance_type": covariance_type}
        if reg_covar:
            options["reg_covar"] = float(reg_covar)
        super().__init__(options, loc=loc, covariance=covariance)

    @property
    def _structure(self) -> CovarianceStructure:
        return COVARIANCE_STRUCTURES[cast(str, self.options["covariance_type"])]

    @property
    def is_regularized(self) -> bool:
        return bool(self._reg_covar)

    @property
    def _reg_covar(self) -> float:
        return cast(float, self.options.get("reg_covar", 0))

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        return {"loc": self._structure.loc, "covariance": self._structure.covariance}

    @property
    def has_full_matrix(self) -> bool:
        """Whether one value of `covariance` is a (d, d) matrix. Otherwise it holds variances."""
        return self._structure.has_full_matrix

    def distribution(self, params: Params, view: BlockData) -> "dist.Distribution":
        return self._structure.distribution(params, view)

    def weak_prior(self, name: str, scaling: DataScaling, sampled: Params) -> "dist.Distribution":
        return build_default_location_prior(scaling) if name == "loc" else self._structure.build_default_prior(scaling)

    def mean(self, params: Params, view: BlockData) -> Array:
        return params["loc"][..., None]

    def compute_log_prob(self, params: Params, view: BlockData) -> Array:
        return self._structure.compute_log_prob(params, view)

    def compute_reference_log_prob(self, params: Params, view: BlockData) -> Array:
        return self._structure.compute_reference_log_prob(params, view)

    def statistics(self, params: Params, view: BlockData, responsibilities: Array) -> ScatterStatistics:
        return self._structure.statistics(params, view, responsibilities)

    def update(
        self, params: Params, statistics: ScatterStatistics, update_ratio: RatioUpdate, scaling: DataScaling
    ) -> Params:
        return self._structure.update(params, statistics, update_ratio, scaling, self._reg_covar)

    def build_exponential_family_form(self, params: Params, view: BlockData) -> ExponentialFamilyForm | None:
        return self._structure.build_exponential_family_form(params, view)

    def estimate_elements_per_row(self, k: int, view: BlockData) -> int:
        return self._structure.estimate_elements_per_row(k, view)

    def start(self, view: BlockData, responsibilities: Array) -> Params:
        return self._structure.start(view, responsibilities)

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        return self._structure.compute_coordinate_scales(params)

    def compute_embedding(self, view: BlockData, row_weight: Array) -> Array:
        return self._structure.rescale_embedding(super().compute_embedding(view, row_weight), view.scaling)

    def widths(self, params: Params, statistics: ScatterStatistics, scaling: DataScaling) -> tuple[Array, Array]:
        widths, is_collapsed = self._structure.widths(params, statistics, scaling)
        return widths, is_collapsed & (not self._reg_covar)

    def apply_width_floor(self, params: Params, scaling: DataScaling) -> Params:
        # `reg_covar` is the user's own floor.
        return {} if self._reg_covar else self._structure.apply_width_floor(params, scaling)

    def count_exact_fit_rows(self, view: BlockData) -> int | Array:
        return self._structure.count_exact_fit_rows(view)

    @property
    def can_concentrate(self) -> bool | Array:
        return self._structure.eigen_structure.can_concentrate

    @property
    def needs_projection(self) -> bool:
        return bool(self._structure.eigen_structure.is_nonlinear)

    def project_params(self, params: Params, weight_sums: Array) -> Params:
        return self._structure.project_params(params, weight_sums)

    def with_covariance_type(self, covariance_type: str) -> "MultivariateNormal":
        """Return the same family with another structure."""
        return MultivariateNormal(covariance_type, **self.settings, reg_covar=self._reg_covar)

    def generalize_structure(self) -> Family:
        # A shared `loc` or one with a prior takes a Newton step, or a closed form that depends on the structure.
        loc = self.settings["loc"]
        if self.settings["covariance"] is not None or not (loc is None or is_fixed(loc)):
            return self
        options = {name: value for name, value in self.options.items() if name != "covariance_type"}
        attributes = {"settings": self.settings, "options": options, "eigen_structure": self._structure.eigen_structure}
        return create_without_init(_GeneralMultivariateNormal, attributes)

    def specialize_values(self, values: dict[str, HostArray]) -> dict[str, HostArray]:
        if self.generalize_structure() is self:
            return values
        return values | {"covariance": self._structure.extract_covariance(values["covariance"])}

    def is_nested_in(self, other: Family) -> bool:
        return isinstance(other, MultivariateNormal) and self._structure.eigen_structure.is_nested_in(
            other._structure.eigen_structure
        )


class _GeneralMultivariateNormal(MultivariateNormal):
    """A multivariate Normal whose structure is among its leaves, so that one compiled program fits every structure."""

    traced_attributes = ("eigen_structure",)
    eigen_structure: EigenStructure

    @property
    def _structure(self) -> CovarianceStructure:
        return StructuredCovariance(self.eigen_structure)

    @property
    def needs_projection(self) -> bool:
        return True

    def generalize_structure(self) -> Family:
        return self
