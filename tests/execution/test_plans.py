"""A recorded plan gives what the driver gives, for any values of its inputs."""

import jax
import numpy as np
import pytest

import jaxem
from jaxem import limits, tuning
from jaxem.execution.cache import clear_programs
from jaxem.execution.context import enter_direct_context
from jaxem.execution.plans import Plan
from jaxem.execution.staged_driver import create_staged_driver
from tests.common import count_executables, sample_two_normals


def test_plan_replays_new_data_options_and_fixed_values(monkeypatch):
    def fit_case(seed):
        model = jaxem.Mixture(jaxem.Normal(scale=1.0 + seed), 2)
        return jaxem.fit(
            model, sample_two_normals(100 + seed, 9, seed), seed=seed, n_starts=2 + seed, tol=10.0**-seed / 1e4
        )

    used_plans = []
    run_plan = Plan.run
    monkeypatch.setattr(Plan, "run", lambda plan, leaves: used_plans.append(plan) or run_plan(plan, leaves))
    planned = [fit_case(seed) for seed in range(3)]
    monkeypatch.setattr(tuning, "MIN_SUBSAMPLE_SIZE", 0)  # which rules out a plan
    for seed, actual in enumerate(planned):
        jax.tree.map(np.testing.assert_array_equal, actual, fit_case(seed))
        assert actual.n_starts == 2 + seed
        assert actual.params["scale"].tolist() == [1.0 + seed] * 2
    assert used_plans == used_plans[:1] * 3


def increment(value):
    return value + 1


def double(value):
    return 2 * value


def test_cached_plans_keep_no_evicted_program(monkeypatch):
    def run_stages(value, driver):
        return driver.call_minor_stage(double, driver.call_minor_stage(increment, value))

    clear_programs()
    initial_count = count_executables()
    monkeypatch.setattr(limits, "MAX_CACHED_PROGRAMS", 3)
    inputs = [np.ones(size) for size in range(1, 6)]
    with enter_direct_context():
        plans = [Plan(run_stages, value, create_staged_driver(1, 1, value.dtype)) for value in inputs]
        for plan, value in zip(plans, inputs, strict=True):
            assert plan.run([value]).tolist() == [4] * len(value)
    assert 0 < count_executables() - initial_count <= 3


@pytest.mark.parametrize(
    "compute", [increment, bool, np.asarray, lambda value: value == 0, lambda value: np.equal(value, 0)]
)
def test_host_computation_cannot_be_recorded(compute):
    with pytest.raises(TypeError):
        Plan(lambda value, _: compute(value), np.ones(()), create_staged_driver(1, 1, np.dtype(float)))
