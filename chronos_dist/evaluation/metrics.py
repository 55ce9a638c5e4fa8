"""Accuracy metrics. Each is a ratio of sums over points, so shards compute the sums and the driver merges them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from chronos_dist.evaluation.ground_truth import Actuals
from chronos_dist.series.batch import Floats, Ints

METRICS = ("wql", "mase", "mae", "rmse", "smape", "bias", "coverage", "skill")
METRIC_FIELDS = [*((name, pa.float64()) for name in METRICS), ("series", pa.int64()), ("points", pa.int64())]


def compute_pinball_loss(actual: Floats, quantiles: Floats, levels: Sequence[float]) -> Floats:
    """Returns twice the pinball loss, averaged over the levels on the last axis of `quantiles`."""
    errors = actual[..., None] - quantiles
    return np.asarray((np.abs(errors).sum(axis=-1) + errors @ (2 * np.array(levels) - 1)) / max(1, len(levels)))


class Errors:
    """The terms of every metric at each [series, target, step]. A term is NaN if it needs a level not in `levels`."""

    def __init__(self, actuals: Actuals, quantiles: Floats, levels: Sequence[float], mean: Floats) -> None:
        actual = actuals.actual
        scale = actuals.scale[..., None]
        lower = _select_quantile(quantiles, levels, 0.1)
        median = _select_quantile(quantiles, levels, 0.5)
        upper = _select_quantile(quantiles, levels, 0.9)
        absolute_error = np.abs(actual - median)
        smape_denominator = np.abs(actual) + np.abs(median)
        reference = np.where(np.isnan(actuals.reference), 0, actuals.reference)[..., None].repeat(len(levels), -1)
        terms = {
            "points": 1.0,
            "actual": actual,
            "absolute_actual": np.abs(actual),
            "forecast_mean": mean,
            "pinball": compute_pinball_loss(actual, quantiles, levels),
            "reference_pinball": compute_pinball_loss(actual, reference, levels),
            "absolute_error": absolute_error,
            "squared_error": (actual - mean) ** 2,
            "relative_error": 2 * absolute_error / np.where(smape_denominator == 0, np.inf, smape_denominator),
            "relative_error_count": smape_denominator != 0,
            "scaled_error": absolute_error / np.where(scale > 0, scale, np.inf),
            "scaled_error_count": scale > 0,
            "covered_count": np.where(np.isnan(lower + upper), np.nan, (lower <= actual) & (actual <= upper)),
        }
        self._terms = {name: np.where(np.isnan(actual), 0.0, values) for name, values in terms.items()}
        self.series_sums = {name: values.sum(axis=-1) for name, values in self._terms.items()}
        self.series_sums["series"] = (self.series_sums["points"] > 0).astype(float)

    def sum_by_step(self) -> dict[str, Floats]:
        sums = {name: values.sum(axis=(0, 1)) for name, values in self._terms.items()}
        return sums | {"series": sums["points"]}

    def sum_by_group(self, group_indices: Ints | int, group_count: int) -> dict[str, Floats]:
        """Sums each term per group. `group_indices` broadcasts to [series, target]."""
        flat_indices = np.broadcast_to(group_indices, self.series_sums["points"].shape).ravel()
        return {
            name: np.bincount(flat_indices, values.ravel(), group_count).astype(float)
            for name, values in self.series_sums.items()
        }


def to_sums_table(sums: Mapping[str, Floats], **labels: object) -> pa.Table:
    """Returns `sums` as a table with a string column per label. A label is a scalar, or a list with a value per row."""
    row_count = len(sums["points"])
    label_columns = {}
    for name, label in labels.items():
        values = label if isinstance(label, list) else [label] * row_count
        label_columns[name] = pa.array(values, pa.string())
    return pa.table({**label_columns, **sums})


def merge_sums(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenates tables of sums, and adds up the rows that have the same labels."""
    table = pa.concat_tables(tables)
    label_names = _get_label_names(table)
    sum_names = [name for name in table.column_names if name not in label_names]
    merged = table.group_by(label_names, use_threads=False).aggregate([(name, "sum") for name in sum_names])
    return merged.rename_columns({f"{name}_sum": name for name in sum_names}).select(table.column_names)


def to_metrics(sums: pa.Table) -> pa.Table:
    """Returns the labels and METRIC_FIELDS of each row that has at least one point. An undefined metric is null."""
    sums = sums.filter(sums["points"].to_numpy() > 0)

    def divide_sums(numerator_name: str, denominator_name: str) -> Floats:
        denominator = sums[denominator_name].to_numpy()
        return np.asarray(sums[numerator_name].to_numpy() / np.where(denominator > 0, denominator, np.nan))

    metrics = {
        "wql": divide_sums("pinball", "absolute_actual"),
        "mase": divide_sums("scaled_error", "scaled_error_count"),
        "mae": divide_sums("absolute_error", "points"),
        "rmse": np.sqrt(divide_sums("squared_error", "points")),
        "smape": divide_sums("relative_error", "relative_error_count"),
        "bias": divide_sums("forecast_mean", "absolute_actual") - divide_sums("actual", "absolute_actual"),
        "coverage": divide_sums("covered_count", "points"),
        "skill": 1 - divide_sums("pinball", "reference_pinball"),
        "series": sums["series"].to_numpy(),
        "points": sums["points"].to_numpy(),
    }
    columns = {name: sums[name] for name in _get_label_names(sums)}
    for name, data_type in METRIC_FIELDS:
        columns[name] = pa.array(metrics[name], from_pandas=True).cast(data_type)
    return pa.table(columns)


def _select_quantile(quantiles: Floats, levels: Sequence[float], level: float) -> Floats:
    if level not in levels:
        return np.full(quantiles.shape[:-1], np.nan)
    return quantiles[..., levels.index(level)]


def _get_label_names(sums: pa.Table) -> list[str]:
    return [column.name for column in sums.schema if column.type == pa.string()]
