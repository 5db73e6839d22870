import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxem
from jaxem.execution.compilation import compile_program
from jaxem.numerics.library_fusions import avoid_library_fusions
from tests.common import run_python

FUSION_KIND = "__ynn_fusion"


def compute_statistics(left, right):
    product = left @ right
    return (product**2).sum(1), product.max(-1), product.min((0, 2)), product


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-5), (np.float64, 1e-13)])
@pytest.mark.parametrize("contracted_length", [1, 32, 33])
def test_replaced_operations_match_numpy(rng, dtype, rtol, contracted_length):
    left, right = (rng.random(shape, dtype) for shape in ((2, 3, 40, contracted_length), (2, 3, contracted_length, 90)))
    function = avoid_library_fusions(lambda *args: jax.lax.map(lambda pair: compute_statistics(*pair), args))
    program = jax.jit(function).lower(left, right).compile()
    assert FUSION_KIND not in program.as_text()
    for actual, expected in zip(program(left, right), compute_statistics(left[1], right[1]), strict=True):
        assert_allclose(actual[1], expected, rtol=rtol)


def check_programs_on_one_core():
    y = np.random.default_rng(0).normal(size=(600, 64)).astype(np.float32)
    model = jaxem.Mixture(jaxem.MultivariateNormal(), 1)
    operands = jnp.ones((3, 40, 32)), jnp.ones((3, 32, 90))
    assert FUSION_KIND in jax.jit(compute_statistics).lower(*operands).compile().as_text()
    executable, leaves = compile_program(compute_statistics).bind(*operands)
    assert FUSION_KIND not in executable.jitted.lower(*leaves).compile().as_text()
    fit_datasets = jax.vmap(lambda y: jaxem.fit(model, y, init={"loc": y[:1]}).params["covariance"])
    program = jax.jit(fit_datasets).lower(y[None]).compile()
    assert FUSION_KIND not in program.as_text()
    assert_allclose(program(y[None])[0, 0], np.cov(y.T, bias=True), atol=1e-5)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the platform cannot restrict a process to one core")
def test_programs_on_one_core_have_no_library_fusions():
    code = f"""
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import {__name__} as module
module.check_programs_on_one_core()
"""
    run_python("-c", code, JAX_PLATFORMS="cpu")
