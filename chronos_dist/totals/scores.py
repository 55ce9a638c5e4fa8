"""Scores demand sums in a backtest, as error sums for the table `breakdowns`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from chronos_dist.evaluation.ground_truth import Actuals
from chronos_dist.evaluation.metrics import Errors, to_sums_table
from chronos_dist.limits import DECILES
from chronos_dist.series.keys import encode_column
from chronos_dist.storage.staging import HashRange
from chronos_dist.totals.aggregator import PartialSumsFile, TotalsAggregator
from chronos_dist.totals.sums import DemandSums


def score_demand_sums(sums: DemandSums, model_name: str, windows: Sequence[int]) -> pa.Table:
    """Returns one row per hierarchy level and window. A total has no scale, and therefore no MASE."""
    actual = np.where(sums.point_count > 0, sums.actual, np.nan)
    actuals = Actuals(actual[..., None], np.full(actual.shape, np.nan), sums.reference[..., None])
    deciles = sums.compute_quantiles(np.array(DECILES))
    errors = Errors(actuals, deciles[:, :, None], DECILES, sums.mean[..., None])

    level_codes, level_names = encode_column(sums.rows["level"])
    group_codes = level_codes[:, None] * len(windows) + np.arange(len(windows))
    dimensions = []
    segments = []
    for level_name in level_names.to_pylist():
        for window in windows:
            dimensions.append(f"totals:{level_name}")
            segments.append(str(window))
    error_sums = errors.sum_by_group(group_codes, len(segments))
    return to_sums_table(error_sums, model=model_name, dimension=dimensions, segment=segments)


def score_group_sums(aggregator: TotalsAggregator, task: tuple[str, list[PartialSumsFile], HashRange]) -> pa.Table:
    model_name, files, hash_range = task
    return score_demand_sums(aggregator.merge_group_sums(files, hash_range), model_name, aggregator.windows)
