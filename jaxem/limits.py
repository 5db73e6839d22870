"""Sizes above which a call is refused before it can exhaust memory. docs/scale.md lists them."""

MAX_COMPONENTS = 4_096
MAX_COVARIANCE_COLUMNS = 1_024
MAX_LEVELS = 4_096
MAX_COVARIATES = 1_024
MAX_NEWTON_COORDINATES = MAX_COVARIATES + 8  # the coefficients, an intercept and the response's other parameters
MAX_PARAMETER_ELEMENTS = 20_000_000
MAX_HISTORY_ELEMENTS = 100_000_000
MAX_POINTWISE_ELEMENTS = 500_000_000
MAX_COLUMN_OUTPUTS = 500_000_000
MAX_REFITTED_ELEMENTS = 50_000_000
MAX_SIMULATED_ELEMENTS = 20_000_000
MAX_HESSIAN_SIZE = 8_192

# Entries of the cache: a small fit has three programs and a plan. A program holds up to about 400 memory maps, of which
# Linux allows a process 65,530.
MAX_CACHED_PROGRAMS = 96
MAX_PROGRAMS_BETWEEN_CLEARS = 1_000  # with new shapes, each leaves about 0.4 MB in caches of JAX that have no limit


def check_limit(count: int, limit: int, description: str, advice: str) -> None:
    """Raise a `ValueError` if `count` items of `description` exceed `limit`."""
    if count > limit:
        raise ValueError(f"{count:,} {description} exceed the limit of {limit:,}; {advice}")
