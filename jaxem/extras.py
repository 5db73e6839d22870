"""Optional dependencies."""

import contextlib
from collections.abc import Iterator

_PACKAGE_BY_EXTRA = {"plot": "matplotlib", "sklearn": "scikit-learn"}


@contextlib.contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap an import, so that its `ModuleNotFoundError` names the package to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = _PACKAGE_BY_EXTRA.get(extra, extra)
        message = f"this call requires {package}: pip install {package}, or install jaxem[{extra}]"
        raise ModuleNotFoundError(message) from error
