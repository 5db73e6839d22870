"""The saved format: a zip archive of one JSON manifest and uncompressed `.npy` members.

Every key and class name of the format is a literal here, so renaming an attribute or moving a class does not change
it. A file can name only classes that the process has already defined: loading never imports a module that it names.
"""

__lazy_modules__ = ["numpyro"]

from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict, final

from numpyro import distributions as dist

from jaxem.families.bernoulli import Bernoulli
from jaxem.families.beta import Beta
from jaxem.families.beta_binomial import BetaBinomial
from jaxem.families.binomial import Binomial
from jaxem.families.categorical import Categorical
from jaxem.families.custom import Custom
from jaxem.families.exponential import Exponential
from jaxem.families.gamma import Gamma
from jaxem.families.log_normal import LogNormal
from jaxem.families.multinomial import Multinomial
from jaxem.families.multivariate_normal import MultivariateNormal
from jaxem.families.multivariate_student_t import MultivariateStudentT
from jaxem.families.negative_binomial import NegativeBinomial
from jaxem.families.normal import Normal
from jaxem.families.parameters import Parameterized
from jaxem.families.poisson import Poisson
from jaxem.families.regression import Regression
from jaxem.families.student_t import StudentT
from jaxem.latent.constant import ConstantWeights
from jaxem.latent.logistic import LogisticWeights

FORMAT = "jaxem result"
VERSION = 1
MANIFEST_MEMBER = "manifest.json"

# From saved key to the attribute of `Result`: its arrays, besides the parameters and the history.
RESULT_FIELDS = {
    "weights": "weights",
    "log_likelihood": "log_likelihood",
    "objective": "objective",
    "entropy": "entropy",
    "log_certainty": "log_certainty",
    "n_observations": "n_observations",
    "n_parameters": "n_parameters",
    "status": "status",
    "identified": "identified",
    "on_boundary": "on_boundary",
    "n_iter": "n_iter",
    "n_starts": "n_starts",
    "n_starts_at_best": "n_starts_at_best",
}
# From saved key to the key of `Result.history`: its arrays, besides the parameters.
HISTORY_FIELDS = {"weights": "weights", "log_likelihood": "log_likelihood", "objective": "objective"}
# From saved key to the attribute of `Schema`.
SCHEMA_TABLES = {"y": "y", "x": "x", "membership_x": "membership_x"}

# From saved name to class. A built-in class without an entry is saved under its `__name__`, so a new family needs an
# entry only when it is renamed.
_CLASS_BY_NAME: dict[str, type[Parameterized]] = {
    "Bernoulli": Bernoulli,
    "Beta": Beta,
    "BetaBinomial": BetaBinomial,
    "Binomial": Binomial,
    "Categorical": Categorical,
    "Custom": Custom,
    "Exponential": Exponential,
    "Gamma": Gamma,
    "LogNormal": LogNormal,
    "LogisticWeights": LogisticWeights,
    "Multinomial": Multinomial,
    "MultivariateNormal": MultivariateNormal,
    "MultivariateStudentT": MultivariateStudentT,
    "NegativeBinomial": NegativeBinomial,
    "Normal": Normal,
    "Poisson": Poisson,
    "Regression": Regression,
    "StudentT": StudentT,
    "Weights": ConstantWeights,
}
_NAME_BY_CLASS: dict[type, str] = {cls: name for name, cls in _CLASS_BY_NAME.items()}
# The classes of these packages are saved without their module, so that they can move between modules.
_UNQUALIFIED_PACKAGES = ("jaxem.families.", "jaxem.latent.", "numpyro.distributions.")

type Member = str  # the name of an array in the archive
type SavedLabel = str | int | float | Sequence[SavedLabel] | Mapping[str, SavedLabel] | None


@final
class SavedFixed(TypedDict):
    fixed: Member


@final
class SavedShared(TypedDict):
    shared: list[SavedLabel] | None


@final
class SavedPrior(TypedDict):
    prior: str
    arguments: "dict[str, SavedSetting]"
    options: NotRequired[dict[str, SavedLabel]]


type SavedSetting = SavedFixed | SavedShared | SavedPrior | None

# A family or a latent model.
SavedFactor = TypedDict(
    "SavedFactor", {"class": str, "options": dict[str, SavedLabel], "settings": dict[str, SavedSetting]}
)


@final
class SavedIndependent(TypedDict):
    keys: list[SavedLabel]
    families: list[SavedFactor]


class SavedModel(TypedDict):
    k: int
    listed: bool
    families: list[SavedFactor | SavedIndependent]
    weights: SavedFactor


class SavedEncoding(TypedDict):
    names: list[SavedLabel]
    levels: list[list[SavedLabel] | None]
    named: bool


class SavedHistory(TypedDict):
    fields: dict[str, Member]
    sites: dict[str, Member]


class SavedGroups(TypedDict, total=False):
    """It has `labels` if the keys are Python objects, and otherwise `array`. `names` are those of the key columns.

    `columns` is present, and true, if the groups are the columns of a matrix.
    """

    labels: list[SavedLabel]
    array: Member
    names: list[SavedLabel]
    columns: bool


class Manifest(TypedDict):
    format: str
    version: int
    model: SavedModel
    schema: dict[str, SavedEncoding]
    fields: dict[str, Member]
    sites: dict[str, Member]
    history: SavedHistory | None
    groups: SavedGroups | None


def get_saved_name(cls: type) -> str:
    """Return the name under which a family, a latent model or a NumPyro distribution is saved."""
    if cls in _NAME_BY_CLASS:
        return _NAME_BY_CLASS[cls]
    return cls.__name__ if cls.__module__.startswith(_UNQUALIFIED_PACKAGES) else f"{cls.__module__}.{cls.__qualname__}"


def find_saved_class[T](name: str, base: type[T]) -> type[T]:
    """Return the subclass of `base` that is saved as `name`. Of a class that was redefined, it is the latest."""
    pending = base.__subclasses__()
    while pending:
        cls = pending.pop()
        if get_saved_name(cls) == name:
            return cls
        pending += cls.__subclasses__()
    raise ValueError(f"it names the class {name!r}, which is not defined; if it is your own, import it first")


def find_distribution_class(name: str) -> type:
    return find_saved_class(name, dist.Distribution)
