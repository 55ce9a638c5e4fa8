"""The documented limits, shared by jobs and by `Forecaster`."""

from collections.abc import Sequence
from numbers import Integral

from chronos_dist.errors import InputError, describe_value

MAX_HORIZON = 2048
MAX_QUANTILE_LEVELS = 99
MAX_SAMPLES = 1000
MAX_CANDIDATES = 8
MAX_WINDOWS = 100
MAX_GROUPS = 2000  # values of a static attribute in a backtest
MAX_TOTAL_WINDOWS = 16
MAX_HIERARCHY_LEVELS = 8
MAX_NEW_ITEM_PERIODS = 2048  # periods for which a series counts as new
MAX_GRID_CELLS = 2**18  # cells of one series: (targets + covariates) x (context + horizon)
LEVEL_DECIMALS = 6
DECILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def check_horizon(horizon: int) -> int:
    if not isinstance(horizon, Integral) or not 1 <= horizon <= MAX_HORIZON:
        raise InputError(
            f"the horizon must be an integer from 1 to {MAX_HORIZON:,}, not {describe_value(horizon)}; "
            "to forecast further ahead, use a coarser frequency"
        )
    return horizon


def check_levels(levels: Sequence[float]) -> tuple[float, ...]:
    """Validates the quantile levels, and returns them rounded, in their original order."""
    if not 1 <= len(levels) <= MAX_QUANTILE_LEVELS:
        raise InputError(f"there must be 1 to {MAX_QUANTILE_LEVELS} quantile levels, not {len(levels):,}")
    rounded_levels = tuple(round(float(level), LEVEL_DECIMALS) for level in levels)
    for level in rounded_levels:
        if not 0 < level < 1:
            raise InputError(f"quantile levels must be strictly between 0 and 1 (P90 is 0.9), not {level:g}")
        if rounded_levels.count(level) > 1:
            raise InputError(f"the quantile level {level:g} is listed twice; list each once")
    return rounded_levels


def check_grid(variate_count: int, context: int, horizon: int) -> None:
    if variate_count * (context + horizon) > MAX_GRID_CELLS:
        raise InputError(
            f"{variate_count} targets and covariates x {context + horizon:,} periods is over the limit of "
            f"{MAX_GRID_CELLS:,} cells per series. Use fewer covariates or a shorter model.context."
        )
