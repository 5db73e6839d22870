"""Sharding rows over the devices of a mesh."""

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxem.data.container import Data
from jaxem.data.encoding import EncodedData
from jaxem.data.padding import pad_rows
from jaxem.execution.context import enter_direct_context
from jaxem.numerics.arrays import AnyArray, is_sharded


def to_auto_mesh(mesh: Mesh) -> Mesh:
    """Return the same devices with automatic axes, so that XLA partitions the work."""
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))


def get_row_sharding(values: AnyArray) -> NamedSharding | None:
    """Return the sharding of an array that lies on several devices."""
    return values.sharding if is_sharded(values) and isinstance(values.sharding, NamedSharding) else None  # type: ignore[union-attr]


def shard_rows(rows: EncodedData, min_size: int, mesh: Mesh) -> EncodedData:
    """Pad rows on the host to a multiple of the device count, and give each device its part."""

    def shard_array(values: AnyArray) -> AnyArray:
        sharding = NamedSharding(mesh, PartitionSpec(*[None] * (values.ndim - 1), mesh.axis_names))
        return jax.make_array_from_callback(values.shape, sharding, lambda index: values[index])

    with enter_direct_context():
        return pad_rows(rows, mesh.size * -(-min_size // mesh.size)).map_fields(shard_array)


def move_to_mesh(data: Data, mesh: Mesh) -> Data:
    """Attach the sharded fields to `mesh`, which has the same devices, and move the other fields to the host."""

    def move_field(values: AnyArray) -> AnyArray:
        sharding = get_row_sharding(values)
        moved: AnyArray = (
            np.asarray(values) if sharding is None else jax.device_put(values, NamedSharding(mesh, sharding.spec))
        )
        return moved

    with enter_direct_context():
        return data.map_fields(move_field)
