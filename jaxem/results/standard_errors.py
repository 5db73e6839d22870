"""Standard errors from the observed information, by the delta method."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxem.data.datasets import DatasetsLike, KeysLike
from jaxem.data.encoding import EncodedData
from jaxem.data.schema import Schema
from jaxem.em.information import LocalCoordinates, build_local_coordinates, invert_observed_information
from jaxem.families.parameters import Params
from jaxem.latent.units import build_frequency_units, normalize_survey_weights
from jaxem.model.block import ParameterBlock
from jaxem.model.boundaries import get_boundary_mask
from jaxem.model.named_params import Sites, flatten_params, to_named_params
from jaxem.model.params import BlockParams, ByBlock
from jaxem.model.posterior import compute_posterior
from jaxem.model.problem import ModelData, Problem
from jaxem.model.row_blocks import sum_over_row_blocks
from jaxem.model.statistics import compute_sites
from jaxem.numerics.arrays import AnyArray, is_traced
from jaxem.numerics.linalg import matmul
from jaxem.numerics.pytree import replace
from jaxem.results.base import ResultBase
from jaxem.results.fitted_data import DATA_MISMATCH_REASON, DataSignature, get_data_signature, is_data_mismatch
from jaxem.results.operations import FittedModel, ResultOperation, RowDependence, run_operation
from jaxem.results.small_weights import SMALL_WEIGHTS_REASON, has_small_weights, validate_total_weight


class _Causes[T](NamedTuple):
    """The causes of NaN errors, in order of precedence. All but the last apply to every parameter."""

    small_weights: T
    not_converged: T
    not_identified: T
    data_mismatch: T
    singular_information: T
    on_boundary: T


_REASONS = _Causes(
    SMALL_WEIGHTS_REASON,
    "the fit is degenerate or did not converge, so it has no standard errors",
    "the data do not identify the parameters, so there are no standard errors",
    DATA_MISMATCH_REASON,
    "the observed information is not positive definite, so there are no standard errors",
    "a parameter on the boundary of its range has no standard error; the others hold it fixed",
)


def list_reasons(cause_flags: AnyArray) -> list[str]:
    """Return the reasons whose flag, on the last axis, is set for any fit."""
    is_set = np.reshape(cause_flags, (-1, len(_REASONS))).any(0)
    return [reason for reason, flag in zip(_REASONS, is_set, strict=True) if flag]


@jax.tree_util.register_pytree_node_class
class StandardErrors(dict[Hashable, Any]):
    """A dict like `result.params`, with "weights". A fixed value has an error of 0, and `reasons` explains each NaN."""

    def __init__(self, values: Mapping[Hashable, object], cause_flags: AnyArray) -> None:
        super().__init__(values)
        self.cause_flags = cause_flags

    @property
    def reasons(self) -> list[str]:
        """For a batch, those that hold for any of its fits."""
        return list_reasons(self.cause_flags)

    def tree_flatten(self) -> tuple[tuple[list[object], AnyArray], tuple[Hashable, ...]]:
        return (list(self.values()), self.cause_flags), tuple(self)

    @classmethod
    def tree_unflatten(cls, keys: Iterable[Hashable], children: tuple[list[object], AnyArray]) -> "StandardErrors":
        values, cause_flags = children
        return cls(dict(zip(keys, values, strict=True)), cause_flags)


class FitClaims(NamedTuple):
    """What a result reports about itself."""

    converged: AnyArray
    identified: AnyArray
    data_signature: DataSignature
    has_small_weights: AnyArray


def get_fit_claims(result: ResultBase) -> FitClaims:
    return FitClaims(result.converged, result.identified, get_data_signature(result), has_small_weights(result))


class SiteErrors(NamedTuple):
    errors: Sites
    cause_flags: AnyArray  # only the first cause that applies is set


def _sum_score_products(problem: Problem, local: LocalCoordinates, survey_weight: Array) -> Array:
    """Return B = sum_i w_i^2 s_i s_i' over the units' scores s, for the sandwich H^-1 B H^-1 (White 1982)."""

    def compute_block(data: ModelData) -> Array:
        def compute_log_density(offset: Array) -> Array:
            return compute_posterior(
                problem.layout, data, problem.from_coordinates(local.apply_offset(offset))
            ).log_density

        weight = data.units.unit_weight
        scores = jnp.where(weight[:, None] > 0, jax.jacfwd(compute_log_density)(local.zero_offset), 0)
        return matmul(scores.T * weight, scores)

    data = problem.data.replace_row_weight(problem.units.row_weight * survey_weight)
    return sum_over_row_blocks(compute_block, replace(problem, data=data))


def _mark_block_boundary(block: ParameterBlock, coordinate_masks: Params) -> Params:
    masks = {name: jnp.zeros(shape, bool) for name, shape in block.shapes.items()}
    for name, mask in coordinate_masks.items():
        masks[name] = block.constraints[name].propagate_boundary(mask, block.fixed_masks[name])
    if block.reparameterization:  # each replaced parameter depends on all substitutes
        names = block.reparameterization.domains
        masks |= dict.fromkeys(names, jnp.stack([masks[name] for name in names]).any(0))
    return masks


def _mark_boundary_sites(problem: Problem, params: BlockParams, local: LocalCoordinates) -> Sites:
    """Mark the parameter values that lie on a boundary."""
    layout = problem.layout
    is_on_boundary = get_boundary_mask(layout, local.center, problem.compute_coordinate_scales(params))
    masks = ByBlock.collect(map(_mark_block_boundary, layout.blocks, layout.unravel_coordinates(is_on_boundary)))
    return flatten_params(layout, to_named_params(layout, masks, mean_weights=np.zeros((), bool)))


def _apply_delta_method(problem: Problem, local: LocalCoordinates, covariance: Array) -> Sites:
    """Return sqrt(diag(J C J')), where J is the Jacobian of the sites in the local coordinates."""
    jacobians = jax.jacfwd(lambda offset: compute_sites(problem, problem.from_coordinates(local.apply_offset(offset))))
    return {
        site: jnp.sqrt(jnp.abs((matmul(jacobian, covariance) * jacobian).sum(-1)))
        for site, jacobian in jacobians(local.zero_offset).items()
    }


def compute_site_errors(
    schema: Schema, fitted: FittedModel, claims: FitClaims, rows: EncodedData
) -> tuple[SiteErrors, tuple[()]]:
    problem, params = fitted.bind(schema, rows)
    local = build_local_coordinates(problem, params)
    covariance = invert_observed_information(problem, local)
    survey_weight = normalize_survey_weights(rows, build_frequency_units(rows))
    if survey_weight is not None:
        covariance = matmul(matmul(covariance, _sum_score_products(problem, local, survey_weight)), covariance)
    boundary_masks = _mark_boundary_sites(problem, params, local)
    causes = _Causes(
        small_weights=claims.has_small_weights,
        not_converged=~claims.converged,
        not_identified=~claims.identified,
        data_mismatch=is_data_mismatch(problem, params, claims.data_signature),
        singular_information=jnp.isnan(covariance).any(),
        on_boundary=jnp.stack([jnp.any(mask) for mask in boundary_masks.values()]).any(),
    )
    flags = jnp.stack(list(causes))
    flags &= jnp.cumsum(flags) == 1
    errors: Sites = {
        site: jnp.where(flags[:-1].any() | boundary_masks[site], jnp.nan, error)
        for site, error in _apply_delta_method(problem, local, covariance).items()
    }
    return SiteErrors(errors, flags), ()


_STANDARD_ERRORS = ResultOperation(compute_site_errors, RowDependence.SUMMED)


def estimate_errors(result: ResultBase, source: DatasetsLike, by: KeysLike | None) -> SiteErrors:
    is_single_direct_call = not result.batch_shape and not is_traced(result, source)
    if is_single_direct_call:
        validate_total_weight(result, "a standard error")
    site_errors, _ = run_operation(_STANDARD_ERRORS, result, get_fit_claims(result), source, by)
    assert site_errors is not None
    if is_single_direct_call and _Causes(*site_errors.cause_flags).data_mismatch:
        raise ValueError(f"{_REASONS.data_mismatch}: their log-likelihood differs from result.log_likelihood")
    return site_errors
