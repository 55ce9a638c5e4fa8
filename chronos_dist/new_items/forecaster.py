"""The part of the shard stages that handles new series: matching before the model runs, and blending after it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from chronos_dist.config.new_items import ANALOG_COUNT, ANALOG_SOURCES
from chronos_dist.inference.ensemble import Ensemble
from chronos_dist.inference.model_inputs import OutputsByMember
from chronos_dist.inference.prediction import ForecastRequest, Prediction, QuantileForecast
from chronos_dist.new_items.analog_batch import AnalogBatch, blend_analog_forecasts, compute_analog_weights
from chronos_dist.new_items.collection import LibraryFile
from chronos_dist.new_items.library import AnalogLibrary, AnalogMatches
from chronos_dist.new_items.lifecycles import PREDECESSOR
from chronos_dist.new_items.selection import add_new_series, find_batch_indices, select_new_series
from chronos_dist.runs.column_names import ANALOG_KEY_PREFIX, ANALOG_NAMES
from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.preprocessing.assemble import AssembledShard
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.series.shuffle.listing import NO_PREDECESSOR

MAX_SHARD_ANALOG_CELLS = 2**23  # values of the analogs of one shard's new series


@dataclass(frozen=True)
class MatchedSeries:
    """The new series of a shard that have analogs."""

    batch_indices: Ints  # in the assembled shard
    matches: AnalogMatches
    analog_batch: AnalogBatch
    analog_weights: Floats


@dataclass(frozen=True)
class AnalogForecaster:
    library_file: LibraryFile
    ensemble: Ensemble

    @cached_property
    def _library(self) -> AnalogLibrary | None:
        """Loaded once per worker."""
        return self.library_file.load_library()

    @property
    def min_shard_count(self) -> int:
        """The number of shards that bounds the memory of the analogs, even if most of the catalog is new."""
        window = self.library_file.window
        period_count = self.library_file.rules.new_item_periods + window.horizon
        cells_per_series = ANALOG_COUNT * len(window.layout.target) * period_count
        return math.ceil(self.library_file.new_series_count * cells_per_series / MAX_SHARD_ANALOG_CELLS)

    def match_new_series(
        self, shard: Shard, assembled: AssembledShard, request: ForecastRequest
    ) -> tuple[AssembledShard, MatchedSeries | None]:
        """Returns the assembled shard including its new series, and those among them that have analogs."""
        if not self.library_file.new_series_count:
            return assembled, None
        window = self.library_file.window
        rules = self.library_file.rules
        library = self._library
        new_series = select_new_series(shard, assembled, window, rules)
        matches = library.select_analogs(new_series) if library else AnalogMatches.create_unmatched(len(new_series))
        has_analogs = matches.analog_count > 0

        has_unused_predecessor = (new_series.predecessor != NO_PREDECESSOR) & (matches.source != PREDECESSOR)
        counters = SeriesCounters(
            matched_count=int(has_analogs.sum()),
            unmatched_count=int((~has_analogs).sum()),
            widened_match_count=int((matches.depth[has_analogs] < len(rules.match)).sum()),
            unused_predecessor_count=int(has_unused_predecessor.sum()),
        )
        assembled = add_new_series(shard, assembled, new_series, has_analogs)
        assembled = replace(assembled, counters=assembled.counters + counters)
        if library is None or not has_analogs.any():
            return assembled, None

        new_series = new_series.take(np.flatnonzero(has_analogs))
        matches = matches.take(np.flatnonzero(has_analogs))
        batch_indices = find_batch_indices(shard, assembled, new_series)
        weights = compute_analog_weights(new_series.age, assembled.has_history[batch_indices], rules.new_item_periods)
        analog_batch = AnalogBatch(new_series, matches, library, window.calendar, request)
        return assembled, MatchedSeries(batch_indices, matches, analog_batch, weights)

    def blend_prediction(
        self, prediction: Prediction, assembled: AssembledShard, matched: MatchedSeries, outputs: OutputsByMember
    ) -> Prediction:
        """Returns `prediction` with the forecasts of the matched series blended with those of their analogs."""
        rows = matched.batch_indices
        is_count = matched.analog_batch.is_count
        analog_forecast = matched.analog_batch.build_forecast(self.ensemble, outputs)
        weights = np.where(assembled.has_history[rows] & ~analog_forecast.is_finite, 0, matched.analog_weights)
        history_forecast = QuantileForecast.from_arrays(
            prediction.levels, prediction.values[rows], prediction.mean[rows]
        )
        blended = blend_analog_forecasts(analog_forecast, history_forecast, weights)
        blended = blended.round_and_zero_closed(is_count, assembled.is_closed[rows])

        result = replace(
            prediction,
            values=prediction.values.copy(),
            mean=prediction.mean.copy(),
            flags=replace(prediction.flags, is_count=prediction.flags.is_count.copy()),
            analog_weight=prediction.analog_weight.copy(),
        )
        result.values[rows] = blended.values
        result.mean[rows] = blended.mean
        result.flags.is_count[rows] = is_count
        result.analog_weight[rows] = weights
        return result

    def build_table(
        self, assembled: AssembledShard, prediction: Prediction, matched: MatchedSeries, schema: pa.Schema
    ) -> pa.Table:
        """Returns the rows of the table `analogs`: one per new series and analog."""
        assert self._library
        matches = matched.matches
        is_predecessor = matches.source == PREDECESSOR
        analog_counts = np.where(is_predecessor, 1, matches.analog_count)  # the windows of a predecessor share one key
        series_indices, ranks = np.nonzero(np.arange(matches.window_indices.shape[1]) < analog_counts[:, None])
        batch_indices = matched.batch_indices[series_indices]

        attributes = self.library_file.rules.match
        match_labels = pa.array([",".join(attributes[:depth]) for depth in range(len(attributes) + 1)])
        columns = [
            *assembled.keys.take(batch_indices).columns,
            *self._library.windows.keys.take(matches.window_indices[series_indices, ranks]).columns,
            (ranks + 1).astype(np.int32),
            pa.array(ANALOG_SOURCES).take(matches.source[series_indices]),
            match_labels.take(np.where(is_predecessor, 0, matches.depth)[series_indices]),
            prediction.analog_weight[batch_indices],
        ]
        return pa.table(columns, schema)


def build_analogs_schema(key_schema: pa.Schema) -> pa.Schema:
    analog_keys = [(ANALOG_KEY_PREFIX + key.name, key.type) for key in key_schema]
    types = (pa.int32(), pa.string(), pa.string(), pa.float64())
    return pa.schema([*key_schema, *analog_keys, *zip(ANALOG_NAMES, types, strict=True)])
