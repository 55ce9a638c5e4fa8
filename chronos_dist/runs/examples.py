"""A few series with their history and forecast, stored for the charts of the report."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.inference.prediction import Prediction
from chronos_dist.series.batch import Floats
from chronos_dist.series.keys import describe_key
from chronos_dist.series.preprocessing.assemble import AssembledShard
from chronos_dist.series.time.calendar import Calendar

EXAMPLE_COUNT = 6
MAX_HISTORY_LENGTH = 160


def build_example_schema(calendar: Calendar) -> pa.Schema:
    value_fields = [(name, pa.float64()) for name in ("weight", "actual", "mean", "low", "high")]
    return pa.schema([("series", pa.string()), ("period", calendar.time_type), *value_fields, ("band", pa.string())])


def select_examples(
    weights: Floats, assembled: AssembledShard, prediction: Prediction, calendar: Calendar, actual: Floats | None = None
) -> pa.Table:
    """Returns one row per period for the first target of the series with the largest `weights`."""
    candidate_indices = np.flatnonzero(prediction.is_finite & np.isfinite(weights))
    series_indices = candidate_indices[np.argsort(-weights[candidate_indices], kind="stable")[:EXAMPLE_COUNT]]
    horizon = prediction.mean.shape[2]
    history_length = min(3 * horizon + 12, MAX_HISTORY_LENGTH, assembled.batch.past.shape[2])
    period_count = history_length + horizon

    levels = np.array(prediction.levels)
    low_index = int(np.abs(levels - 0.1).argmin())
    high_index = int(np.abs(levels - 0.9).argmin())
    band_name = f"P{100 * levels[low_index]:g} to P{100 * levels[high_index]:g}"

    values = np.full((4, len(series_indices), period_count), np.nan)  # actual, mean, low and high
    values[0, :, :history_length] = assembled.batch.history[series_indices, 0, -history_length:]
    if actual is not None:
        values[0, :, history_length:] = actual[series_indices, 0]
    values[1, :, history_length:] = prediction.mean[series_indices, 0]
    values[2, :, history_length:] = prediction.values[series_indices, 0, :, low_index]
    values[3, :, history_length:] = prediction.values[series_indices, 0, :, high_index]

    labels = [describe_key(assembled.keys, int(index)) for index in series_indices]
    periods = assembled.origins[series_indices, None] + np.arange(1 - history_length, horizon + 1)
    columns = [
        np.repeat(labels, period_count).tolist(),
        calendar.to_times(periods.ravel()),
        weights[series_indices].repeat(period_count),
        *(pa.array(column.ravel(), from_pandas=True) for column in values),
        [band_name] * periods.size,
    ]
    return pa.table(columns, schema=build_example_schema(calendar))


def merge_examples(shard_examples: Sequence[pa.Table]) -> pa.Table:
    table = pa.concat_tables(shard_examples).sort_by([("weight", "descending"), ("series", "ascending")])
    return table.filter(pc.is_in(table["series"], pc.unique(table["series"])[:EXAMPLE_COUNT]))
