import jax

from jaxem.numerics.arrays import is_traced


def test_jit_without_arguments_counts_as_traced():
    observations = []
    jax.jit(lambda: observations.append(is_traced()))()
    assert observations == [True]
    assert not is_traced()
