import jax
import numpy as np
import pytest

import jaxem
from jaxem import limits
from jaxem.em import solver
from jaxem.execution.cache import clear_programs
from jaxem.execution.compilation import Executable, compile_program, run_eagerly
from tests.common import count_executables, load_table, record_compilations, run_python

MODEL = jaxem.Mixture(jaxem.Exponential(), 1)
Y = np.random.default_rng(0).exponential(size=5000)


@pytest.fixture
def traced_row_counts(monkeypatch):
    """A list that gains an element each time that a default fit is traced."""
    clear_programs()
    row_counts = []
    prepare_search = solver.prepare_search

    def record_trace(dataset):
        row_counts.append(dataset.rows.row_count)
        return prepare_search(dataset)

    monkeypatch.setattr(solver, "prepare_search", record_trace)
    return row_counts


def test_group_sizes_share_few_programs(traced_row_counts):
    jaxem.fit_many(MODEL, [Y[:row_count] for row_count in np.geomspace(5, 5000, 300).astype(int)])
    assert 0 < len(traced_row_counts) <= 12


def test_row_counts_and_options_share_few_programs(traced_row_counts):
    for row_count in np.linspace(100, 1000, 50).astype(int):
        jaxem.fit(MODEL, Y[:row_count], seed=row_count, max_iter=row_count, tol=1e-6 / row_count)
    assert 0 < len(traced_row_counts) <= 5


def test_first_import_of_numpyro_keeps_compiled_programs():
    code = "import jax, jaxem; f = jax.jit(lambda: print('traced')); f(); import numpyro; f()"
    assert run_python("-c", code).split() == ["traced"]


def test_fit_compiles_three_programs_and_search_is_shared():
    clear_programs()
    with record_compilations() as function_names:
        jaxem.fit(MODEL, Y[:100])
    assert sorted(function_names) == ["jit(advance_multistart)", "jit(finalize_solution)", "jit(prepare_search)"]
    with record_compilations() as function_names:
        jaxem.fit(MODEL, Y[:100], history=True)
    assert function_names == ["jit(compute_history)"]


def test_selection_compiles_as_many_programs_as_one_fit():
    clear_programs()
    with record_compilations() as function_names:
        jaxem.select(MODEL, Y[:100], k=range(1, 5))
    assert len(function_names) == 3


def count_equations(jaxpr):
    return sum(
        1 + sum(map(count_equations, jax.extend.core.jaxprs_in_params(equation.params))) for equation in jaxpr.eqns
    )


class TracingFinished(Exception):
    pass


FAITHFUL = load_table("faithful").to_numpy()
COUNTS = np.arange(100) % 9
# Each bound is about a tenth above the size of the program. Compile time grows in proportion to it.
PROGRAM_SIZE_CASES = {
    "Gaussian": (lambda: jaxem.fit(jaxem.Mixture(jaxem.MultivariateNormal(), 2), FAITHFUL), 4600),
    "Poisson": (lambda: jaxem.fit(jaxem.Mixture(jaxem.Poisson(), 2), COUNTS), 3300),
    "BetaBinomial": (lambda: jaxem.fit(jaxem.Mixture(jaxem.BetaBinomial(), 2), jaxem.Data(COUNTS, trials=9)), 7100),
    "selection": (
        lambda: jaxem.select(
            jaxem.Mixture(jaxem.MultivariateNormal()), FAITHFUL, k=range(1, 10), covariance_type="all"
        ),
        6900,
    ),
}


@pytest.mark.parametrize("name", PROGRAM_SIZE_CASES)
def test_traced_programs_stay_small(name, monkeypatch):
    call, max_equation_count = PROGRAM_SIZE_CASES[name]
    equation_counts = []

    def trace_only(executable, leaves):
        traced = executable.jitted.trace(*leaves)
        equation_counts.append(count_equations(traced.jaxpr))
        executable.output_shapes = traced.out_info
        if executable.jitted.__name__ == "finalize_solution":
            raise TracingFinished

    clear_programs()
    monkeypatch.setattr(Executable, "start_compilation", trace_only)
    with pytest.raises(TracingFinished):
        call()
    assert len(equation_counts) == 3
    assert 0.8 * max_equation_count < sum(equation_counts) <= max_equation_count


def test_cache_frees_programs_beyond_its_limit():
    def add_constant(constant, value):
        return value + constant

    clear_programs()
    initial_count = count_executables()
    for constant in range(limits.MAX_CACHED_PROGRAMS + 20):
        assert run_eagerly(compile_program(add_constant, 1), constant, np.float64(1)) == constant + 1
    assert 0 < count_executables() - initial_count <= limits.MAX_CACHED_PROGRAMS


def test_traces_are_freed_after_many_programs(monkeypatch):
    traced_shapes = []
    inner = jax.jit(lambda value: traced_shapes.append(value.shape) or value)

    def add_constant(constant, value):
        return inner(value) + constant

    clear_programs()
    monkeypatch.setattr(limits, "MAX_PROGRAMS_BETWEEN_CLEARS", 4)
    for constant in range(10):
        assert run_eagerly(compile_program(add_constant, 1), constant, np.float64(1)) == constant + 1
    assert len(traced_shapes) == 3
