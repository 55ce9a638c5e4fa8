"""The actuals after an origin, with the MASE scale and the reference forecast computed from the history before it."""

from dataclasses import dataclass, replace

import numpy as np

from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.filling import (
    compute_observed_mean,
    compute_seasonal_differences,
    forward_fill,
    gather_columns,
    repeat_season,
)
from chronos_dist.series.preprocessing.assemble import build_observations
from chronos_dist.series.preprocessing.window import ShardGrid, Window
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.series.time.calendar import NEVER


@dataclass(frozen=True)
class Actuals:
    actual: Floats  # [series, target, step]; NaN where there is nothing to score
    scale: Floats  # [series, target]: the denominator of MASE
    reference: Floats  # [series, target, step]: the seasonal naive point forecast

    def select_target(self, index: int) -> Actuals:
        return Actuals(self.actual[:, [index]], self.scale[:, [index]], self.reference[:, [index]])


class GroundTruth:
    """A shard's complete history, with the job's rules for gaps, stock-outs and closed periods applied."""

    def __init__(self, shard: Shard, window: Window, season: int) -> None:
        layout = window.layout
        grid = ShardGrid(shard, replace(window, context=NEVER, horizon=0))
        observations = build_observations(grid)
        recorded = np.stack([grid.sales.aggregate_column(name, layout.aggregate) for name in layout.target], axis=1)
        # A closed period is forecast as 0, so it is scored only if it has a non-zero value.
        has_sale_while_closed = observations.is_closed[:, None] & np.isfinite(recorded) & (recorded != 0)
        self._history = observations.history
        self._actual = np.where(has_sale_while_closed, recorded, observations.history)
        self._first_periods = grid.origins - grid.history_length + 1
        self._season = season

    def get_actuals(self, series_indices: Ints, origins: Ints, horizon: int) -> Actuals:
        """Returns the actuals of the `horizon` periods that follow each selected series' origin."""
        target_count, period_count = self._history.shape[1:]
        origin_indices = (origins - self._first_periods[series_indices]).repeat(target_count)
        is_past = np.arange(period_count) <= origin_indices[:, None]
        past = np.where(is_past, self._history[series_indices].reshape(-1, period_count), np.nan)
        lengths = origin_indices + 1 - np.isnan(past).argmin(axis=1)
        scale = compute_observed_mean(np.abs(compute_seasonal_differences(past, lengths, self._season)))
        reference = repeat_season(forward_fill(past), origin_indices, self._season, horizon)
        future_indices = origin_indices[:, None] + 1 + np.arange(horizon)
        actual = gather_columns(self._actual[series_indices].reshape(-1, period_count), future_indices)
        shape = (len(series_indices), target_count, horizon)
        return Actuals(actual.reshape(shape), scale.reshape(shape[:2]), reference.reshape(shape))
