"""Frozen dataclasses that are JAX pytrees."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxem.numerics.arrays import is_sharded


def static_field(*, default: object = dataclasses.MISSING) -> Any:
    """Declare a hashable field that belongs to the tree structure, so that changing it recompiles."""
    return dataclasses.field(default=default, metadata={"static": True})


def create_without_init[T](cls: type[T], attributes: Mapping[str, object]) -> T:
    """Create an instance without calling `__init__`, whose validation cannot read tracers or placeholders."""
    instance = object.__new__(cls)
    instance.__dict__.update(attributes)
    return instance


def replace[T](instance: T, **changes: object) -> T:
    """Copy `instance` with some attributes changed, without calling `__init__`."""
    return create_without_init(type(instance), {**vars(instance), **changes})


@dataclass_transform(frozen_default=True, field_specifiers=(static_field,))
def pytree[T](cls: type[T]) -> type[T]:
    """Register a frozen dataclass as a pytree. Unlike `register_dataclass`, it allows a validating `__init__`."""
    dataclasses.dataclass(frozen=True, eq=False, init="__init__" not in vars(cls))(cls)
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    child_names = [field.name for field in fields if not field.metadata.get("static")]
    static_names = [field.name for field in fields if field.metadata.get("static")]
    keys = [jax.tree_util.GetAttrKey(name) for name in child_names]

    def flatten(node: T) -> tuple[list[object], tuple[Hashable, ...]]:
        return [getattr(node, name) for name in child_names], tuple([getattr(node, name) for name in static_names])

    def flatten_with_keys(node: T) -> tuple[list[tuple[Hashable, object]], tuple[Hashable, ...]]:
        children, static_values = flatten(node)
        return list(zip(keys, children, strict=True)), static_values

    def unflatten(static_values: tuple[Hashable, ...], children: Iterable[object]) -> T:
        return create_without_init(cls, dict(zip(child_names + static_names, (*children, *static_values), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def tree_where[T](condition: ArrayLike, if_true: T, if_false: T) -> T:
    """Apply `jnp.where` to the leaves of two pytrees of the same structure."""
    selected: T = jax.tree.map(lambda left, right: jnp.where(condition, left, right), if_true, if_false)
    return selected


def index_tree[T](tree: T, index: Any) -> T:
    """Index every leaf with `index`. A sharded array moves to the host, since its type may forbid indexing."""
    indexed: T = jax.tree.map(lambda leaf: (np.asarray(leaf) if is_sharded(leaf) else leaf)[index], tree)
    return indexed


def concatenate_trees[T](trees: Sequence[T]) -> T:
    """Concatenate the leaves on their first axis, on the host."""
    concatenated: T = jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees) if len(trees) > 1 else trees[0]
    return concatenated


def broadcast_tree[T](tree: T, leading_shape: tuple[int, ...]) -> T:
    """Give every leaf leading axes on the host, without copying."""
    broadcast: T = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (*leading_shape, *np.shape(leaf))), tree)
    return broadcast
