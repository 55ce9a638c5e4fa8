"""The forecasts that a launch backtest compares: simple baselines, the job's model, analogs and LaT-PFNs."""

from dataclasses import dataclass, replace

import numpy as np

from chronos_dist.distribution.counts import forecast_counts
from chronos_dist.inference.ensemble import Ensemble, EnsembleMember
from chronos_dist.inference.model_inputs import build_model_inputs
from chronos_dist.inference.prediction import ForecastRequest, QuantileForecast
from chronos_dist.inference.predictor import Predictor
from chronos_dist.limits import DECILES
from chronos_dist.models.checkpoint import Checkpoint
from chronos_dist.models.sources import ANALOG_BASELINE
from chronos_dist.new_items.analog_batch import AnalogBatch, blend_analog_forecasts, compute_analog_weights
from chronos_dist.new_items.collection import LibraryFile
from chronos_dist.new_items.library import AnalogLibrary, AnalogMatches
from chronos_dist.new_items.lifecycles import NewSeries
from chronos_dist.new_items.windows import MAX_WINDOWS_PER_GROUP
from chronos_dist.series.batch import Batch, Bools, Floats
from chronos_dist.series.filling import compute_observed_mean

UNSCALED_ANALOG_COUNT = 20  # for the baseline `analog-quantiles`


@dataclass(frozen=True)
class LaunchMethods:
    library: AnalogLibrary
    library_file: LibraryFile
    request: ForecastRequest
    main_member: EnsembleMember
    lat_pfns: list[Checkpoint]

    def forecast_launches(
        self, predictor: Predictor, new_series: NewSeries, matches: AnalogMatches, age: int
    ) -> dict[str, QuantileForecast]:
        """Returns the forecast of each method by name, for launches that have been on sale for `age` periods."""
        analog_batch = AnalogBatch(new_series, matches, self.library, self.library_file.window.calendar, self.request)
        is_count = analog_batch.is_count
        forecasts = {"analog-quantiles": self._forecast_analog_quantiles(new_series, matches)}
        history_forecast: QuantileForecast
        if age:
            batch = Batch(new_series.history[..., -age:], new_series.start.astype(np.uint64), is_count.shape[1])
            history_forecast = predictor.predict_batch(batch, self.request, self.main_member)
            model_only_request = replace(self.request, is_daily=False, min_observations=0)
            model_name = self.main_member.source.name
            forecasts[model_name] = predictor.predict_batch(batch, model_only_request, self.main_member)
            forecasts["own-level"] = self._forecast_count_distribution(new_series.history[:, :, None], is_count)
        else:
            average = self._compute_average_launch(new_series)
            point_deciles = average[..., None].repeat(len(DECILES), axis=-1)
            history_forecast = QuantileForecast.from_arrays(DECILES, point_deciles, average)
            forecasts["average-launch"] = history_forecast
            forecasts["average-launch, geometric"] = self._forecast_count_distribution(average[..., None], is_count)

        ensembles = [Ensemble.from_analog_models(ANALOG_BASELINE)]
        for lat_pfn in self.lat_pfns:
            ensembles += [Ensemble.from_analog_models(lat_pfn), Ensemble.from_analog_models(ANALOG_BASELINE, lat_pfn)]
        outputs = predictor.run_inputs(build_model_inputs(analog_batch.prepared, ensembles))
        has_history = np.full(len(new_series), age > 0)
        weights = compute_analog_weights(new_series.age, has_history, self.library_file.rules.new_item_periods)
        for ensemble in ensembles:
            analog_forecast = analog_batch.build_forecast(ensemble, outputs)
            forecasts[ensemble.name] = blend_analog_forecasts(analog_forecast, history_forecast, weights)
        return {
            name: forecast.round_and_zero_closed(is_count, new_series.is_closed) for name, forecast in forecasts.items()
        }

    def _forecast_analog_quantiles(self, new_series: NewSeries, matches: AnalogMatches) -> QuantileForecast:
        """Returns the empirical deciles of the nearest analogs, without scaling or weekday alignment."""
        examples = self.library.build_examples(new_series, matches, align_weekdays=False)
        futures = examples[:, :, :UNSCALED_ANALOG_COUNT, -self.request.horizon :]
        deciles = np.moveaxis(np.nanquantile(futures, DECILES, axis=2), 0, -1)
        return QuantileForecast.from_arrays(DECILES, deciles, np.nanmean(futures, axis=2))

    def _compute_average_launch(self, new_series: NewSeries) -> Floats:
        """Returns [series, target, step]: the mean of all launches in the series' group, as known at its origin."""
        matches = self.library.select_analogs(new_series, MAX_WINDOWS_PER_GROUP)
        windows = self.library.windows
        steps = np.arange(self.request.horizon)
        is_known = windows.start[matches.window_indices, None] + steps <= new_series.origin[:, None, None]
        is_known &= (np.arange(MAX_WINDOWS_PER_GROUP) < matches.analog_count[:, None])[..., None]
        sales = np.where(is_known[:, :, None], windows.values[..., steps][matches.window_indices], np.nan)
        return np.nan_to_num(compute_observed_mean(np.moveaxis(sales, 1, -1)))

    def _forecast_count_distribution(self, history: Floats, is_count: Bools) -> QuantileForecast:
        """`history` is [series, target, step, period], or has one step that applies to the whole horizon."""
        shape = history.shape[:3]
        repeat_count = self.request.horizon // shape[2]
        deciles, mean = forecast_counts(history.reshape(-1, history.shape[3]), is_count.repeat(shape[2]), DECILES)
        return QuantileForecast.from_arrays(
            DECILES,
            deciles.reshape(*shape, -1).repeat(repeat_count, axis=2),
            mean.reshape(shape).repeat(repeat_count, axis=2),
        )
