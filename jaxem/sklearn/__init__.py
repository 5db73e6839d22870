"""Estimators for scikit-learn's pipelines and searches."""

from jaxem.extras import require_extra

with require_extra("sklearn"):
    from jaxem.sklearn.gaussian_mixture import GaussianMixture
    from jaxem.sklearn.mixture_estimator import MixtureEstimator

__all__ = ["GaussianMixture", "MixtureEstimator"]
