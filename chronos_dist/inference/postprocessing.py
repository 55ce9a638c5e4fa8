"""From raw model outputs to final forecasts: interpolation, the count distribution, blending and calibration."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from chronos_dist.distribution.calibration import KNOTS
from chronos_dist.distribution.counts import forecast_counts
from chronos_dist.distribution.quantiles import QuantileFunction, RawForecast
from chronos_dist.inference.ensemble import Ensemble
from chronos_dist.inference.model_inputs import ModelOutput
from chronos_dist.inference.prediction import Prediction, PreparedBatch, QuantileForecast, ignore_float_errors
from chronos_dist.series.batch import Bools


@ignore_float_errors
def build_member_forecast(
    prepared: PreparedBatch, levels: tuple[float, ...], outputs: Iterable[ModelOutput]
) -> QuantileForecast:
    """Returns one member's forecast at `levels`. It is NaN for a series that the member was not given."""
    batch = prepared.batch
    values = np.full((len(batch), batch.target_count, prepared.request.horizon, len(levels)), np.nan)
    mean = np.full(values.shape[:3], np.nan)
    used_fallback = np.zeros(values.shape[:2], dtype=bool)

    for output in outputs:
        raw = _invert_log_transform(output)
        rows = output.row_indices
        function = QuantileFunction(raw, ~prepared.flags.is_signed[rows].reshape(raw.values.shape[:2]))
        values[rows] = function.compute_quantiles(levels).reshape(len(rows), *values.shape[1:])
        mean[rows] = function.compute_mean().reshape(len(rows), *mean.shape[1:])
        if raw.used_fallback is not None:
            used_fallback[rows] = raw.used_fallback.reshape(len(rows), -1)

    count_mask = prepared.uses_count_distribution
    if count_mask.any():
        count_values, count_mean = forecast_counts(
            batch.history[count_mask], prepared.flags.is_count[count_mask], levels
        )
        values[count_mask] = count_values[:, None]
        mean[count_mask] = count_mean[:, None]
    return QuantileForecast(levels, values, mean, used_fallback)


def _invert_log_transform(output: ModelOutput) -> RawForecast:
    raw = output.forecast
    if output.log_limit is None:
        return raw
    magnitudes = np.minimum(np.abs(raw.values), output.log_limit[..., None, None])
    return replace(raw, values=np.copysign(np.expm1(magnitudes), raw.values), means=None)


@ignore_float_errors
def blend_members(
    ensemble: Ensemble, prepared: PreparedBatch, member_forecasts: Mapping[str, QuantileForecast]
) -> QuantileForecast:
    """Returns the weighted mean of the members' quantiles and means. A forecast with weight 0 may be NaN."""
    first_forecast = member_forecasts[ensemble.members[0].name]
    if len(ensemble.members) == 1:
        return first_forecast
    values = np.zeros_like(first_forecast.values)
    mean = np.zeros_like(first_forecast.mean)
    for member, weights in zip(ensemble.members, ensemble.get_weights(prepared), strict=True):
        forecast = member_forecasts[member.name]
        step_weights = weights[..., None]
        level_weights = weights[..., None, None]
        mean += np.where(step_weights > 0, step_weights * forecast.mean, 0)
        values += np.where(level_weights > 0, level_weights * forecast.values, 0)
    return QuantileForecast.from_arrays(first_forecast.levels, values, mean)


@ignore_float_errors
def build_prediction(
    ensemble: Ensemble, prepared: PreparedBatch, blended: QuantileForecast, is_closed: Bools | None
) -> Prediction:
    """Calibrates the blended forecast, evaluates it at the requested levels, and applies the output rules."""
    flags = prepared.flags
    levels = prepared.request.levels
    calibration = ensemble.calibration
    mean = blended.mean
    if calibration is None:
        values = blended.select_levels(levels).values
    else:
        shifted = calibration.shift_quantiles(blended.select_levels(KNOTS).values, prepared.segments)
        values = QuantileFunction(RawForecast(KNOTS, shifted), ~flags.is_signed).compute_quantiles(levels)
        mean = mean * np.where(flags.is_signed, 1, calibration.mean_factors[prepared.segments.index])[..., None]
    prediction = Prediction(
        levels=levels,
        values=values,
        mean=mean,
        used_fallback=blended.used_fallback,
        flags=flags,
        uses_count_distribution=prepared.uses_count_distribution,
        analog_weight=np.zeros(len(mean)),
    )
    return prediction.round_and_zero_closed(flags.is_count, is_closed)
