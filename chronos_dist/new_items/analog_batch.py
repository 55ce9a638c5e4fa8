"""The model batch of new series with their analogs, and the blending of its forecast with the series' own."""

from dataclasses import replace

import numpy as np

from chronos_dist.inference.ensemble import Ensemble
from chronos_dist.inference.model_inputs import OutputsByMember
from chronos_dist.inference.postprocessing import blend_members, build_member_forecast
from chronos_dist.inference.prediction import ForecastRequest, PreparedBatch, QuantileForecast
from chronos_dist.new_items.library import AnalogLibrary, AnalogMatches
from chronos_dist.new_items.lifecycles import NewSeries
from chronos_dist.series.batch import Batch, Bools, Floats, Ints
from chronos_dist.series.demand import classify_series
from chronos_dist.series.time.calendar import Calendar


class AnalogBatch:
    """Every series must have analogs. Each target becomes a separate series of `prepared`."""

    def __init__(
        self,
        new_series: NewSeries,
        matches: AnalogMatches,
        library: AnalogLibrary,
        calendar: Calendar,
        request: ForecastRequest,
    ) -> None:
        examples = library.build_examples(new_series, matches)
        history = new_series.history.clip(min=0)
        all_values = np.concatenate([history, examples.reshape(*history.shape[:2], -1)], axis=-1)
        self.is_count = classify_series(all_values, False, request.counts).is_count  # [series, target]
        self._launch_delays = new_series.delay

        past = history.reshape(-1, 1, history.shape[2])
        batch = Batch(past, np.zeros(len(past), dtype=np.uint64), examples=examples.reshape(-1, *examples.shape[2:]))
        request = replace(request, signed=False, is_daily=False, min_observations=0, season=calendar.periods_per_week)
        self.prepared = PreparedBatch(batch, request)

    def build_forecast(self, ensemble: Ensemble, outputs: OutputsByMember) -> QuantileForecast:
        """Shifts each forecast to the series' launch. The steps before the launch repeat its first period."""
        request = self.prepared.request
        member_forecasts = {}
        for member in ensemble.members:
            member_forecasts[member.name] = build_member_forecast(self.prepared, request.levels, outputs[member.name])
        blended = blend_members(ensemble, self.prepared, member_forecasts)

        shape = (*self.is_count.shape, request.horizon)
        steps = (np.arange(request.horizon) - self._launch_delays[:, None, None]).clip(min=0)
        values = np.take_along_axis(blended.values.reshape(*shape, -1), steps[..., None], axis=2)
        mean = np.take_along_axis(blended.mean.reshape(shape), steps, axis=2)
        return QuantileForecast.from_arrays(request.levels, values, mean)


def compute_analog_weights(ages: Ints, has_history: Bools, new_item_periods: int) -> Floats:
    """The weight of the analogs falls linearly from 1 at launch to 0 after `new_item_periods`."""
    return np.where(has_history, 1 - ages / new_item_periods, 1.0)


def blend_analog_forecasts(
    analog_forecast: QuantileForecast, history_forecast: QuantileForecast, analog_weights: Floats
) -> QuantileForecast:
    """A forecast may be NaN where its weight is 0."""
    values = _compute_weighted_mean(
        analog_forecast.values, history_forecast.values, analog_weights[:, None, None, None]
    )
    mean = _compute_weighted_mean(analog_forecast.mean, history_forecast.mean, analog_weights[:, None, None])
    return replace(analog_forecast, values=values, mean=mean)


def _compute_weighted_mean(first: Floats, second: Floats, first_weight: Floats) -> Floats:
    first_part = np.where(first_weight > 0, first_weight * first, 0)
    second_part = np.where(first_weight < 1, (1 - first_weight) * second, 0)
    return first_part + second_part
