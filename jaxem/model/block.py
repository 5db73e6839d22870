"""Parameter blocks: the parameters of several assignments as one array each, with their settings as masks."""

__lazy_modules__ = ["numpyro"]

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro import distributions as dist

from jaxem import limits, tuning
from jaxem.families.parameters import Parameterized, Params, Reparameterization
from jaxem.families.protocols import HasStartRefinement
from jaxem.families.settings import Prior, Shared, is_fixed, match_terms
from jaxem.families.view import BlockData, DataScaling
from jaxem.latent.units import Units
from jaxem.model.assignments import Assignment
from jaxem.model.padding import mask_spare
from jaxem.model.slices import ParameterSlice
from jaxem.numerics.arrays import AnyArray, DType, HostArray, Shape
from jaxem.numerics.dtypes import select_by_dtype

_GENERIC_COORDINATE = 0.37  # arbitrary: interior to every constraint, and not a mode of any usual prior


def _partition_range(lengths: Sequence[int]) -> list[slice]:
    stops = itertools.accumulate(lengths)
    return [slice(stop - length, stop) for length, stop in zip(lengths, stops, strict=True)]


class ParameterBlock:
    """A grid of assignments of one class, with components down and columns across.

    Parameters have shape (*batch_shape, *axes). A block creates no JAX array when it is built, so it can outlive a
    trace.

    Attributes
    ----------
    index
        Its index in a `ByBlock`.
    terms
        The names of its covariates.
    fixed_masks, shared_masks
        For each parameter, the elements that are fixed, and those that are shared between components.
    free_names
        The parameters that have coordinates.
    newton_names
        Those of them that take a Newton step, and not a closed-form update.
    constraints
        The constraint of each parameter, or of its substitute under `reparameterization`.
    active_k
        That of a `PaddedMixture`, and otherwise None.
    """

    active_k: Any = None

    def __init__(
        self,
        index: int,
        grid: Sequence[Sequence[Assignment[Parameterized]]],
        batch_shape: Shape,
        axis_lengths: Mapping[str, int],
        terms: tuple[str, ...],
    ) -> None:
        self.index = index
        self.grid = grid
        self.batch_shape = batch_shape
        self.terms = terms
        self.factor = grid[0][0].factor
        self.parameters = dict(self.factor.parameters)
        lengths = {**axis_lengths, "covariate": len(terms)}
        self.shapes = {
            name: batch_shape + tuple(lengths[axis] for axis in parameter.axes)
            for name, parameter in self.parameters.items()
        }
        self._check_size_limits()
        self.slices = {name: list(self._build_slices(name)) for name in self.parameters}
        self.prior_slices = [part for part in self.list_slices() if isinstance(part.setting, Prior)]
        self.fixed_masks = {
            name: self.build_mask(name, lambda part: is_fixed(part.setting)) | self.get_padding_mask(name)
            for name in self.parameters
        }
        self.shared_masks = {name: self.build_mask(name, self._get_shared_mask) for name in self.parameters}
        self.free_names = [name for name in self.parameters if not self.fixed_masks[name].all()]
        self.newton_names = [name for name in self.free_names if not self._has_closed_form(name)]
        self.reparameterization = self._select_reparameterization()
        self.constraints = {name: parameter.domain for name, parameter in self.parameters.items()}
        self.constraints |= self.reparameterization.domains if self.reparameterization else {}

    # What differs between families and the latent model

    def weight_responsibilities(self, responsibilities: Array, units: Units) -> Array:
        """Convert the units' (k, n) responsibilities to the weights of the block's M-step."""
        raise NotImplementedError

    def select_weight_sums(self, component_weight_sums: Array, total_weight: Array) -> Array:
        """Return the total weight behind each entry of the block's leading axis."""
        raise NotImplementedError

    def mask_spare(self, name: str, values: AnyArray, fill: ArrayLike = 0) -> Array:
        """Replace the elements of spare components, in an array of the parameter's shape."""
        raise NotImplementedError

    def get_padding_mask(self, name: str) -> HostArray:
        """Mark the elements that only fill out the array, and are fixed at 0."""
        return np.zeros((), bool)

    # Construction

    def _check_size_limits(self) -> None:
        for name, parameter in self.parameters.items():
            parameter.domain.check_size(self.shapes[name])
        element_count = sum(map(math.prod, self.shapes.values()))
        advice = "use fewer components, columns or levels"
        limits.check_limit(element_count, limits.MAX_PARAMETER_ELEMENTS, "parameter values", advice)

    def _build_slices(self, name: str) -> Iterator[ParameterSlice]:
        row_indices = _partition_range([len(row[0].components) for row in self.grid])
        for row, row_index in zip(self.grid, row_indices, strict=True):
            column_indices = _partition_range([len(assignment.columns) for assignment in row])
            for assignment, column_index in zip(row, column_indices, strict=True):
                yield self._build_slice(assignment, name, (row_index, column_index)[: len(self.batch_shape)])

    def _build_slice(
        self, assignment: Assignment[Parameterized], name: str, index: tuple[slice, ...]
    ) -> ParameterSlice:
        parameter = self.parameters[name]
        batch_shape = tuple(span.stop - span.start for span in index)
        event_shape = self.shapes[name][len(index) :]
        visible_lengths = {}
        if assignment.has_component_axis and not parameter.tied:
            visible_lengths["component"] = batch_shape[0]
        if len(batch_shape) > 1 and batch_shape[1] > 1:
            visible_lengths["column"] = batch_shape[1]
        axes = (*visible_lengths, *parameter.axes)
        shape = (*visible_lengths.values(), *event_shape)
        part = ParameterSlice(assignment, name, index, batch_shape + event_shape, axes, shape)
        if is_fixed(part.setting):
            part.check_shape(np.shape(part.setting))
        return part

    def _get_shared_mask(self, part: ParameterSlice) -> HostArray | bool:
        setting = part.setting
        if not isinstance(setting, Shared):
            return part.parameter.tied and not is_fixed(setting)
        if setting.names is None:
            return True
        if part.parameter.role != "coefficients":
            raise ValueError(f"only regression coefficients can be shared by name, not {part.site}")
        return match_terms(setting.names, self.terms)

    def _has_closed_form(self, name: str) -> bool:
        parameter = self.parameters[name]
        is_poolable = parameter.poolable or not self.shared_masks[name].any()
        return parameter.closed and is_poolable and not self.has_prior(name)

    def _select_reparameterization(self) -> Reparameterization | None:
        reparameterization = self.factor.reparameterization
        for name in reparameterization.domains if reparameterization else ():
            if self.fixed_masks[name].any() or self.shared_masks[name].any() or self.has_prior(name):
                return None
        return reparameterization

    # Slices and masks

    def list_slices(self) -> list[ParameterSlice]:
        return [part for parts in self.slices.values() for part in parts]

    def has_prior(self, name: str) -> bool:
        return any(part.name == name for part in self.prior_slices)

    def build_mask(self, name: str, predicate: Callable[[ParameterSlice], HostArray | bool]) -> HostArray:
        mask = np.zeros(self.shapes[name], bool)
        for part in self.slices[name]:
            mask[part.index] = predicate(part)
        return mask

    def concatenate_slices(self, name: str, get_values: Callable[[ParameterSlice], AnyArray]) -> Array:
        """Assemble the array of one parameter from values in the `block_shape` of each slice."""
        values = [jnp.asarray(get_values(part)) for part in self.slices[name]]
        rows = [
            jnp.concatenate(row, 1) if len(row) > 1 else row[0] for row in itertools.batched(values, len(self.grid[0]))
        ]
        return jnp.concatenate(rows) if len(rows) > 1 else rows[0]

    def _get_own_component(self, name: str) -> HostArray:
        return np.arange(self.batch_shape[0]).reshape((-1,) + (1,) * (len(self.shapes[name]) - 1))

    def get_source_component(self, name: str) -> HostArray:
        """Return, for each element, the component whose value it takes."""
        is_shared = self.shared_masks[name]
        return np.where(is_shared, is_shared.argmax(0), self._get_own_component(name))

    def get_free_mask(self, name: str) -> HostArray:
        """Mark the elements that are neither fixed nor copies. A simplex still has one redundant element."""
        is_source = self.get_source_component(name) == self._get_own_component(name)
        is_free: HostArray = ~self.fixed_masks[name] & is_source
        return is_free & self.constraints[name].get_distinct_mask(self.shapes[name])

    def count_parameters(self) -> int:
        return sum(
            self.constraints[name].count_degrees_of_freedom(self.get_free_mask(name)) for name in self.free_names
        )

    # Fixed and shared values

    def get_fixed_values(self, name: str, dtype: DType) -> Array:
        """Return the array of one parameter with its fixed values, and 0 elsewhere."""

        def get_values(part: ParameterSlice) -> AnyArray:
            return part.broadcast_value(part.setting) if is_fixed(part.setting) else np.zeros(part.block_shape, dtype)

        return self.concatenate_slices(name, get_values).astype(dtype)

    def apply_fixed_values(self, name: str, values: Array) -> Array:
        is_fixed_element = self.fixed_masks[name]
        if not is_fixed_element.any():
            return values
        return jnp.where(is_fixed_element, self.get_fixed_values(name, values.dtype), values)

    def sum_shared(self, name: str, values: Array) -> Array:
        """Sum the shared elements over the components that share them."""
        is_shared = self.shared_masks[name]
        if not is_shared.any():
            return values
        return jnp.where(is_shared, jnp.where(is_shared, values, 0).sum(0, keepdims=True), values)

    def broadcast_shared(self, name: str, values: Array) -> Array:
        """Give each shared element the value of its source component."""
        is_shared = self.shared_masks[name]
        if not is_shared.any():
            return values
        if is_shared.all():
            return jnp.broadcast_to(values[:1], values.shape)
        return jnp.take_along_axis(values, self.get_source_component(name), 0)

    # Coordinates

    def reparameterize(self, params: Params, scaling: DataScaling) -> Params:
        """Return the values that `constraints` applies to."""
        return params | self.reparameterization.forward(params, scaling) if self.reparameterization else params

    def to_coordinates(self, params: Params, scaling: DataScaling) -> Params:
        values = self.reparameterize(params, scaling)
        return {name: self.constraints[name].to_coordinates(values[name]) for name in self.free_names}

    def from_coordinates(self, coordinates: Params, scaling: DataScaling, *, tie_shared: bool = True) -> Params:
        """Return all parameters. Without `tie_shared`, each copy of a shared value follows its own coordinate."""
        params = {}
        for name, constraint in self.constraints.items():
            if name in coordinates:
                values = self.broadcast_shared(name, coordinates[name]) if tie_shared else coordinates[name]
                params[name] = self.apply_fixed_values(name, constraint.from_coordinates(values))
            else:
                params[name] = self.get_fixed_values(name, scaling.mean.dtype)
        return params | self.reparameterization.backward(params, scaling) if self.reparameterization else params

    def compute_start(self, view: BlockData, responsibilities: Array) -> Params:
        """Return the factor's start from responsibilities, which have one row for each component or one for all."""
        started = self.factor.start(view, responsibilities)
        if not isinstance(self.factor, HasStartRefinement):
            return started
        params = {
            name: self.apply_fixed_values(name, jnp.broadcast_to(values, self.shapes[name]))
            for name, values in started.items()
        }
        return self.factor.refine_start(params, self.fixed_masks, view, responsibilities)

    def build_generic_params(self, dtype: DType) -> Params:
        """Return arbitrary valid parameters, for probing a density or a prior."""
        params = {}
        for name, parameter in self.parameters.items():
            shape = self.shapes[name]
            params[name] = parameter.domain.from_coordinates(jnp.full(shape, _GENERIC_COORDINATE, dtype))
            if parameter.domain.diagonal_bounds:
                params[name] += np.eye(shape[-1], dtype=dtype)
        return params

    def compute_coordinate_scales(self, params: Params, scaling: DataScaling) -> Params:
        scales = self.factor.compute_coordinate_scales(params, scaling)
        if self.reparameterization:
            scales = scales | self.reparameterization.compute_coordinate_scales(params, scaling)
        return {
            name: jnp.broadcast_to(jnp.asarray(scales.get(name, 1), scaling.mean.dtype), self.shapes[name])
            for name in self.free_names
        }

    def get_bounds(self, name: str, dtype: DType) -> tuple[AnyArray, AnyArray]:
        """Return the box of coordinates for Newton steps: the constraint's margins, and the support of any prior."""
        constraint = self.constraints[name]
        lower = np.full(self.shapes[name], -np.inf, dtype)
        upper = np.full(self.shapes[name], np.inf, dtype)
        if name in self.newton_names and constraint.reflects_at_zero:
            lower[:] = np.where(self.get_padding_mask(name), 0, select_by_dtype(lower, constraint.boundary_margins))
            upper[:] = constraint.upper_reflection_point - select_by_dtype(upper, tuning.UPPER_BOUNDARY_MARGIN)
        if constraint.event_ndim or not self.has_prior(name):
            return lower, upper
        first = self._compute_prior_bound(name, "lower_bound", -np.inf, dtype)
        second = self._compute_prior_bound(name, "upper_bound", np.inf, dtype)
        # A transform may be decreasing.
        return jnp.maximum(lower, jnp.minimum(first, second)), jnp.minimum(upper, jnp.maximum(first, second))

    def _compute_prior_bound(self, name: str, attribute: str, default: float, dtype: DType) -> Array:
        constraint = self.constraints[name]

        def get_values(part: ParameterSlice) -> Array:
            support = build_prior(part).support if isinstance(part.setting, Prior) else None
            bound = getattr(getattr(support, "base_constraint", support), attribute, default)
            return constraint.to_coordinates(
                jnp.clip(part.broadcast_value(jnp.asarray(bound, dtype)), *constraint.bounds)
            )

        return self.concatenate_slices(name, get_values)

    def compute_log_prior(self, params: Params) -> Array | float:
        """Sum the log-densities of the user's priors."""

        def sum_slice(part: ParameterSlice) -> Array:
            log_prob: Array = build_prior(part).log_prob(part.extract_value(params[part.name]))
            if self.active_k is None or part.axes[:1] not in (("component",), ("class",)):
                return log_prob.sum()
            return mask_spare(log_prob, self.active_k - (part.axes[0] == "class")).sum()

        return sum(map(sum_slice, self.prior_slices))


def build_prior(part: ParameterSlice) -> "dist.Distribution":
    """Return the user's prior of a slice that has one."""
    assert isinstance(part.setting, Prior)
    prior = part.setting.build_distribution()
    part.check_shape(prior.shape(), "the prior of ")
    return prior
