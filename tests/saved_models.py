"""One case for each type of saved result. `python -m tests.saved_models` writes the current format's missing files."""

import datetime
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

import jaxem
from jaxem import Data, Mixture
from jaxem.results.file_format import VERSION


class ModelCase(NamedTuple):
    model: Mixture
    data: Data
    options: dict


FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
ROW_INDEX = np.arange(24)
REALS = 1.2 + np.sin(ROW_INDEX * 1.7) + 6 * (ROW_INDEX % 2)
PAIRS = np.c_[REALS, np.cos(ROW_INDEX)]
COUNTS = ROW_INDEX * 7 % 5 + 12 * (ROW_INDEX % 2)
MIXED_COLUMNS = {"<b>": np.array(["no", "yes", "é"])[ROW_INDEX % 3], "size": REALS}
DATES = [datetime.date(2020, 1, 1 + i // 12) for i in range(24)]
CONTINUOUS_FAMILIES = [jaxem.Gamma(), jaxem.Exponential(), jaxem.LogNormal(), jaxem.Beta(), jaxem.StudentT(4.0)]

MODEL_CASES = {
    "binomial": ModelCase(
        Mixture(jaxem.Binomial(dist.Beta(2.0, 2.0)), 2, weights=[0.5, 0.5]), Data(COUNTS, trials=20), {}
    ),
    "poisson_history": ModelCase(Mixture(jaxem.Poisson(), 2), Data(COUNTS), {"history": True}),
    "list": ModelCase(Mixture([jaxem.Poisson(0.0), jaxem.NegativeBinomial(concentration=2.0)]), Data(COUNTS), {}),
    "multinomial": ModelCase(Mixture(jaxem.Multinomial(), 2), Data(np.c_[COUNTS, 20 - COUNTS]), {}),
    "bernoulli": ModelCase(Mixture(jaxem.Bernoulli(), 1), Data(PAIRS > 0.5), {}),
    "beta_binomial": ModelCase(Mixture(jaxem.BetaBinomial(), 1), Data(COUNTS, trials=20), {}),
    "normal_shared_float32": ModelCase(Mixture(jaxem.Normal(scale=jaxem.Shared()), 2), Data(REALS.astype("f4")), {}),
    "continuous": ModelCase(
        Mixture(jaxem.Independent(dict(enumerate(CONTINUOUS_FAMILIES))), 1), Data(np.tile(REALS[:, None] / 10, 5)), {}
    ),
    "tied": ModelCase(Mixture(jaxem.MultivariateNormal("tied"), 2), Data(PAIRS), {}),
    "multivariate_t": ModelCase(Mixture(jaxem.MultivariateStudentT(4.0), 1), Data(PAIRS), {}),
    "text": ModelCase(
        Mixture(jaxem.Independent({"<b>": jaxem.Categorical(), "size": jaxem.Normal()}), 2), Data(MIXED_COLUMNS), {}
    ),
    "custom": ModelCase(Mixture(jaxem.Custom(dist.Weibull), 1), Data(REALS), {}),
    "experts": ModelCase(
        Mixture(jaxem.Regression(jaxem.Normal(), coefficients=jaxem.Shared("<b>")), 2, weights=jaxem.LogisticWeights()),
        Data(REALS, x={"<b>": MIXED_COLUMNS["<b>"], "z": PAIRS[:, 1]}, membership_x=PAIRS[:, 1]),
        {},
    ),
    "grouped": ModelCase(
        Mixture(jaxem.Poisson(), 2, weights=[0.5, 0.5]), Data(COUNTS), {"by": {"day": DATES, "site": ["a"] * 24}}
    ),
}


def convert_sites_to_lists(result):
    return {site: values.tolist() for site, values in result.sites.items()}


def write_fixture(case, path):
    """Save the fit of `case` at `path`, and its expected values beside it."""
    fit_function = jaxem.fit_many if "by" in case.options else jaxem.fit
    result = fit_function(case.model, case.data, **case.options)
    result.save(path)
    expected_values = {
        "sites": convert_sites_to_lists(result),
        "log_prob": result.log_prob(case.data, by=case.options.get("by")).tolist(),
    }
    path.with_suffix(".json").write_text(json.dumps(expected_values) + "\n")


def write_missing_fixtures():
    output_directory = FIXTURE_DIRECTORY / f"version{VERSION}"
    output_directory.mkdir(exist_ok=True)
    for name, case in MODEL_CASES.items():
        path = output_directory / f"{name}.jaxem"
        if not path.exists():
            write_fixture(case, path)


if __name__ == "__main__":
    write_missing_fixtures()
