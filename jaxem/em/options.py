"""The options of the solver."""

from typing import NamedTuple

import numpy as np

from jaxem.data.schema import Schema
from jaxem.numerics.arrays import AnyArray


class SolverOptions(NamedTuple):
    """The options that are traced, so that changing them compiles nothing."""

    tol: AnyArray
    max_iter: AnyArray
    accelerate: AnyArray
    n_starts: AnyArray  # 0 lets the search decide
    seed: AnyArray  # two 32-bit words
    max_starts: AnyArray = np.array(np.iinfo(np.int32).max, np.int32)  # limits what the search decides


class SolverConfig(NamedTuple):
    """The options that determine the compiled program."""

    schema: Schema
    history_length: int = 0
    schedule: str = "auto"
    shard_count: int = 1
    avoids_library_fusions: bool = False
