"""`python -m benchmarks.sklearn_conformance [pytest options]` runs scikit-learn's installed tests on our estimator."""

import os
import sys
from pathlib import Path

import pytest
import sklearn.mixture

from jaxem.sklearn import GaussianMixture

TEST_FILES = ["test_gaussian_mixture.py", "test_mixture.py"]
EXCLUDED_TESTS = {
    "private API: calls scikit-learn's internal functions, and no public method of the estimator": [
        "test_suffstat_sk_full",
        "test_suffstat_sk_tied",
        "test_suffstat_sk_diag",
        "test_gaussian_suffstat_sk_spherical",
        "test_compute_log_det_cholesky",
        "test_gaussian_mixture_log_probabilities",
        "test_gaussian_mixture_precisions_init",
    ],
    "private API: counts the calls of scikit-learn's internal M-step": [
        "test_gaussian_mixture_all_init_does_not_estimate_gaussian_parameters",
    ],
    "array API: the estimator returns NumPy arrays": [
        "test_gaussian_mixture_array_api_compliance",
        "test_gaussian_mixture_raises_where_array_api_not_implemented",
    ],
}
WARNING_FILTERS = [
    "error",
    "default::sklearn.exceptions.ConvergenceWarning",  # some tests stop at max_iter=1, where scikit-learn warns too
    "default:Passing a non-Collection iterable to parametrize",  # pytest, on collecting the array API tests
]


class SelectionPlugin:
    def pytest_collection_modifyitems(self, items):
        skip_reasons = {name: reason for reason, names in EXCLUDED_TESTS.items() for name in names}
        for item in items:
            if reason := skip_reasons.get(item.originalname):
                item.add_marker(pytest.mark.skip(reason=reason))


def run_tests(options):
    os.environ["SKLEARN_RUN_FLOAT32_TESTS"] = "1"
    sklearn.mixture.GaussianMixture = GaussianMixture
    package_directory = Path(sklearn.__file__).parent
    paths = [str(package_directory / "mixture" / "tests" / name) for name in TEST_FILES]
    # The project's configuration would start worker processes, which do not have the substitution.
    configuration = ["-c", os.devnull, f"--rootdir={package_directory}", "-p", "no:cacheprovider", "-p", "no:xdist"]
    warning_filters = [f"-W{warning_filter}" for warning_filter in WARNING_FILTERS]
    return pytest.main([*paths, *configuration, *warning_filters, "-ra", *options], plugins=[SelectionPlugin()])


if __name__ == "__main__":
    sys.exit(run_tests(sys.argv[1:]))
