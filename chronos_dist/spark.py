"""Forecasts from a Spark DataFrame to a Spark DataFrame, on classic Spark and Spark Connect."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame

from chronos_dist.api.spark_forecast import forecast_dataframe
from chronos_dist.config import FrameJob, validate_settings
from chronos_dist.limits import DECILES
from chronos_dist.models.checkpoint import DEFAULT_MODEL


def forecast(
    df: DataFrame,
    *,
    horizon: int,
    model: str | Mapping[str, Any] = DEFAULT_MODEL,
    quantiles: Sequence[float] = DECILES,
    origin: Any = "latest",
    future: DataFrame | None = None,
    registry: str | None = None,
    gpus_per_actor: float | str = "auto",
    return_skipped: bool = False,
    **layout: Any,
) -> Any:
    """Reads and validate `df` eagerly, and returns a DataFrame that computes the forecasts lazily, as a job would.

    `layout` takes `keys`, `time`, `target` and the other settings of a job's `input`. `future` holds the future values
    of covariates. `model` is a name, or a job's `model` section. With `return_skipped`, the result is the pair
    (forecasts, skipped series).
    """
    settings = {
        "input": layout,
        "horizon": horizon,
        "model": model if isinstance(model, Mapping) else {"name": model},
        "quantiles": quantiles,
        "origin": origin,
        "registry": registry,
        "engine": {"gpus_per_actor": gpus_per_actor},
    }
    forecasts, skipped = forecast_dataframe(df, future, validate_settings(FrameJob, settings))
    return (forecasts, skipped) if return_skipped else forecasts
