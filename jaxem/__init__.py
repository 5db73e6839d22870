"""Finite mixture models in JAX: accelerated EM that vmaps, checked against NUTS."""

# A plain fit needs none of these.
__lazy_modules__ = [
    "jaxem.api.bootstrap",
    "jaxem.api.bootstrap_lrt",
    "jaxem.api.cross_check.report",
    "jaxem.api.cross_check.run",
    "jaxem.api.fit_columns",
    "jaxem.api.fit_many",
    "jaxem.api.select",
    "jaxem.api.selection",
    "jaxem.bayesian.model",
    "jaxem.families.custom",
    "jaxem.results.loading",
]

import importlib
from types import ModuleType

from jaxem.api.bootstrap import Bootstrap, bootstrap
from jaxem.api.bootstrap_lrt import LikelihoodRatioTest, bootstrap_lrt
from jaxem.api.cross_check.report import CrossCheck, CrossChecks
from jaxem.api.cross_check.run import cross_check
from jaxem.api.fit import fit
from jaxem.api.fit_columns import fit_columns
from jaxem.api.fit_many import fit_many
from jaxem.api.select import select
from jaxem.api.selection import Selection
from jaxem.bayesian.model import numpyro_model
from jaxem.data.container import Data
from jaxem.data.stream import Stream
from jaxem.families.bernoulli import Bernoulli
from jaxem.families.beta import Beta
from jaxem.families.beta_binomial import BetaBinomial
from jaxem.families.binomial import Binomial
from jaxem.families.categorical import Categorical
from jaxem.families.custom import Custom
from jaxem.families.exponential import Exponential
from jaxem.families.gamma import Gamma
from jaxem.families.independent import Independent
from jaxem.families.log_normal import LogNormal
from jaxem.families.multinomial import Multinomial
from jaxem.families.multivariate_normal import MultivariateNormal
from jaxem.families.multivariate_student_t import MultivariateStudentT
from jaxem.families.negative_binomial import NegativeBinomial
from jaxem.families.normal import Normal
from jaxem.families.poisson import Poisson
from jaxem.families.regression import Regression
from jaxem.families.settings import Shared
from jaxem.families.student_t import StudentT
from jaxem.families.weibull import Weibull
from jaxem.latent.logistic import LogisticWeights
from jaxem.model.mixture import Mixture
from jaxem.results.loading import load
from jaxem.results.result import Result
from jaxem.status import FitWarning, Status

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Bootstrap",
    "Categorical",
    "CrossCheck",
    "CrossChecks",
    "Custom",
    "Data",
    "Exponential",
    "FitWarning",
    "Gamma",
    "Independent",
    "LikelihoodRatioTest",
    "LogNormal",
    "LogisticWeights",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "Regression",
    "Result",
    "Selection",
    "Shared",
    "Status",
    "Stream",
    "StudentT",
    "Weibull",
    "bootstrap",
    "bootstrap_lrt",
    "cross_check",
    "fit",
    "fit_columns",
    "fit_many",
    "load",
    "numpyro_model",
    "select",
]


def __getattr__(name: str) -> ModuleType:
    # These need optional packages, so they load on first use.
    if name in ("plot", "sklearn", "testing"):
        return importlib.import_module(f"jaxem.{name}")
    raise AttributeError(f"module 'jaxem' has no attribute {name!r}")
