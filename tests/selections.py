"""Selections among many models, assembled from fits with chosen statistics, so that nothing is compiled."""

import numpy as np

import jaxem
from jaxem import Status
from jaxem.numerics.pytree import replace
from tests.saved_models import FIXTURE_DIRECTORY

STRUCTURES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
ROW_COUNT = 272
TEMPLATE = jaxem.load(FIXTURE_DIRECTORY / "version1" / "binomial.jaxem")


def build_candidate(k, bic, status=Status.CONVERGED):
    """Return a fit with `k` parameters and the given BIC."""
    return replace(
        TEMPLATE,
        model=TEMPLATE.model.with_k(k),
        n_parameters=np.int32(k),
        n_observations=np.float64(ROW_COUNT),
        log_likelihood=np.float64(k * np.log(ROW_COUNT) - bic) / 2,
        entropy=np.float64(0),
        status=status,
    )


def build_selection(names=STRUCTURES, criterion="bic"):
    """The best are (names[-1], 3), (names[-2], 3) and (names[-3], 3). With 14 names, 40 fits are excluded."""
    results = {}
    for index, name in enumerate(names):
        rank = len(names) - 1 - index
        for k in range(1, 10):
            if k > 5 and rank < 10:
                results[name, k] = build_candidate(k, 0, Status.DEGENERATE if k > 6 else Status.MAX_ITER)
            else:
                results[name, k] = build_candidate(k, 2300 + 10 * rank + 50 * abs(k - 3))
    return jaxem.Selection(results, criterion)
