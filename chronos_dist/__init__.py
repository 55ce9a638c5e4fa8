"""Batch forecasting for entire retail catalogs with Chronos models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chronos_dist.api.forecaster import Forecaster
    from chronos_dist.commands.backtest import backtest
    from chronos_dist.commands.check import check
    from chronos_dist.commands.embed import embed
    from chronos_dist.commands.forecast import forecast
    from chronos_dist.commands.maintain import maintain
    from chronos_dist.commands.score import score
    from chronos_dist.commands.train import train
    from chronos_dist.config import Job
    from chronos_dist.errors import InputError

__all__ = ["Forecaster", "InputError", "Job", "backtest", "check", "embed", "forecast", "maintain", "score", "train"]

_MODULES_BY_EXPORT = {
    "Forecaster": "api.forecaster",
    "InputError": "errors",
    "Job": "config",
    "backtest": "commands.backtest",
    "maintain": "commands.maintain",
    "score": "commands.score",
    "train": "commands.train",
    "check": "commands.check",
    "embed": "commands.embed",
    "forecast": "commands.forecast",
}


def __getattr__(name: str) -> Any:
    """Imports an export on first use, because importing torch and Ray takes seconds."""
    if name not in _MODULES_BY_EXPORT:
        raise AttributeError(f"module 'chronos_dist' has no attribute '{name}'")
    return getattr(import_module(f"chronos_dist.{_MODULES_BY_EXPORT[name]}"), name)
