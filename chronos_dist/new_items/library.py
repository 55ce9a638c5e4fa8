"""Selects the analogs of each new series, and aligns their values with the series' periods."""

from dataclasses import dataclass

import numpy as np

from chronos_dist.config.new_items import ANALOG_COUNT, ANALOG_SOURCES
from chronos_dist.new_items.lifecycles import LAST_YEAR, LAUNCHES, PREDECESSOR, AnalogRules, NewSeries
from chronos_dist.new_items.windows import AnalogWindows
from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.filling import compute_observed_mean, fill_by_season
from chronos_dist.series.hashing import Hashes

CHUNK_SIZE = 1024  # series per distance matrix; each has up to about a thousand candidates
MIN_ANALOG_COUNT = 8  # with fewer analogs in a group, the next tier is used


@dataclass(frozen=True)
class AnalogMatches:
    """The analogs selected for each new series."""

    window_indices: Ints  # [series, analog]: the most similar first, repeated cyclically if there are too few
    analog_count: Ints  # [series]: the number of distinct analogs; 0 if there is no match
    source: Ints  # [series]: an index into the analog sources; -1 if there is no match
    depth: Ints  # [series]: the number of leading match attributes that the analogs share with the series

    @classmethod
    def create_unmatched(cls, series_count: int, analog_count: int = ANALOG_COUNT) -> AnalogMatches:
        """Returns matches in which no series has an analog."""
        return cls(
            np.zeros((series_count, analog_count), dtype=np.int64),
            np.zeros(series_count, dtype=np.int64),
            np.full(series_count, -1, dtype=np.int64),
            np.zeros(series_count, dtype=np.int64),
        )

    def take(self, indices: Ints) -> AnalogMatches:
        return AnalogMatches(
            self.window_indices[indices], self.analog_count[indices], self.source[indices], self.depth[indices]
        )


@dataclass(frozen=True)
class _SearchTier:
    """The windows of one source, sorted by their group at one depth and then from latest to earliest."""

    depth: int
    source: int
    window_indices: Ints
    group_ids: Hashes


class AnalogLibrary:
    """A search index over analog windows."""

    def __init__(self, windows: AnalogWindows, rules: AnalogRules, horizon: int, periods_per_week: int) -> None:
        self.windows = windows
        self._rules = rules
        self._horizon = horizon
        self._periods_per_week = periods_per_week
        self._levels = _compute_levels(windows.values[:, 0, : rules.new_item_periods])
        self._next_observed_columns = _find_next_observed_columns(windows.values)
        self._tiers = _build_search_tiers(windows, rules)

    def select_analogs(self, new_series: NewSeries, analog_count: int = ANALOG_COUNT) -> AnalogMatches:
        """Selects each series' analogs from the first tier that has enough of them.

        Tiers run from the narrowest group to the widest, and within a group in the configured order of sources.
        Within a tier the windows with the nearest sales level come first, and ties go to the latest.
        """
        matches = AnalogMatches.create_unmatched(len(new_series), analog_count)
        for tier in self._tiers:
            self._search_tier(tier, new_series, matches)
        return matches

    def build_examples(self, new_series: NewSeries, matches: AnalogMatches, align_weekdays: bool = True) -> Floats:
        """Returns the analogs' values as [series, target, analog, period + step], masked after each series' origin.

        For a series that has not launched yet, the steps count from its launch.
        """
        windows = self.windows
        new_item_periods = self._rules.new_item_periods
        column_indices = self._align_columns(new_series, matches, align_weekdays)
        is_known = (column_indices >= 0) & (column_indices < windows.values.shape[2])
        is_known &= (
            windows.start[matches.window_indices][..., None] + column_indices <= new_series.origin[:, None, None]
        )
        target_indices = np.arange(windows.values.shape[1])[:, None, None]
        window_indices = matches.window_indices[:, None, :, None]
        values = windows.values[window_indices, target_indices, np.where(is_known, column_indices, 0)[:, None]]
        np.copyto(values, np.nan, where=~is_known[:, None])

        future = values[..., new_item_periods:].reshape(-1, self._horizon)
        incomplete_indices = np.flatnonzero(np.isnan(future).any(axis=1))
        if len(incomplete_indices):
            forward_filled = fill_by_season(future[incomplete_indices], self._periods_per_week)
            future[incomplete_indices] = fill_by_season(forward_filled[:, ::-1], self._periods_per_week)[:, ::-1]
        values[..., new_item_periods:] = future.reshape(*values.shape[:-1], -1)
        return np.asarray(values)

    def _search_tier(self, tier: _SearchTier, new_series: NewSeries, matches: AnalogMatches) -> None:
        """Updates `matches` in place for the unmatched series that have enough analogs in `tier`."""
        analog_count = matches.window_indices.shape[1]
        min_count = 1 if tier.source == PREDECESSOR else MIN_ANALOG_COUNT
        group_ids = new_series.predecessor if tier.source == PREDECESSOR else new_series.groups[:, tier.depth]
        starts = np.searchsorted(tier.group_ids, group_ids)
        stops = np.searchsorted(tier.group_ids, group_ids, "right")
        unmatched_indices = np.flatnonzero((matches.analog_count == 0) & (stops > starts))
        for chunk_start in range(0, len(unmatched_indices), CHUNK_SIZE):
            rows = unmatched_indices[chunk_start : chunk_start + CHUNK_SIZE]
            # Groups are padded to the largest in the chunk, and the padding gets an infinite distance.
            tier_indices = starts[rows, None] + np.arange((stops - starts)[rows].max())
            candidates = tier.window_indices[tier_indices.clip(max=len(tier.window_indices) - 1)]
            distances = self._compute_distances(new_series.take(rows), candidates, tier.source)
            distances = np.where(tier_indices < stops[rows, None], distances, np.inf)

            counts = np.isfinite(distances).sum(axis=1).clip(max=analog_count)
            ranks = np.arange(analog_count) % counts.clip(min=1)[:, None]
            order = np.take_along_axis(np.argsort(distances, axis=1, kind="stable"), ranks, axis=1)
            matches.window_indices[rows] = np.take_along_axis(candidates, order, axis=1)
            has_enough = counts >= min_count
            matched_rows = rows[has_enough]
            matches.analog_count[matched_rows] = counts[has_enough]
            matches.source[matched_rows] = tier.source
            matches.depth[matched_rows] = tier.depth

    def _compute_distances(self, new_series: NewSeries, candidates: Ints, source: int) -> Floats:
        """Returns the difference in sales level between each series and its `candidates` [series, candidate].

        The distance is infinite for a window that, at the series' origin, covers too little of the horizon.
        """
        new_item_periods = self._rules.new_item_periods
        series_levels = np.sqrt(compute_observed_mean(new_series.history[:, 0].clip(min=0)))[:, None]
        if source == LAUNCHES:
            ages = new_series.age[:, None]
            required_length = min(self._horizon, new_item_periods)
            is_usable = self.windows.start[candidates] + ages + required_length - 1 <= new_series.origin[:, None]
            is_usable &= self._next_observed_columns[candidates, ages] < ages + required_length
            distances: Floats = np.nan_to_num(np.abs(self._levels[candidates, ages] - series_levels))
            return np.where(is_usable, distances, np.inf)

        first_step_columns = new_item_periods + new_series.delay[:, None]
        is_usable = self._next_observed_columns[candidates, first_step_columns] < new_item_periods + self._horizon
        if source == LAST_YEAR:
            distances = np.nan_to_num(np.abs(self._levels[candidates, new_item_periods] - series_levels))
            return np.asarray(np.where(is_usable, distances, np.inf))
        return np.where(is_usable, 0.0, np.inf)  # a predecessor's windows are ranked by recency alone

    def _align_columns(self, new_series: NewSeries, matches: AnalogMatches, by_weekday: bool) -> Ints:
        """Returns [series, analog, period + step]: the window column for each period. It may be out of bounds."""
        new_item_periods = self._rules.new_item_periods
        week = self._periods_per_week
        is_launch = self.windows.source[matches.window_indices] == LAUNCHES
        ages = new_series.age[:, None]
        past_columns = np.where(is_launch, ages, new_item_periods)[..., None] + np.arange(-new_item_periods, 0)
        first_step_columns = np.where(is_launch, ages, new_item_periods + new_series.delay[:, None])
        if by_weekday:  # shift a launch by at most half a week, so that its weekdays match those of the series
            launch_offsets = new_series.start[:, None] - self.windows.start[matches.window_indices]
            first_step_columns += np.where(is_launch, (launch_offsets + week // 2) % week - week // 2, 0)
        future_columns = first_step_columns[..., None] + np.arange(self._horizon)
        future_columns[future_columns < 0] += week
        return np.concatenate([past_columns, future_columns], axis=-1)


def _compute_levels(values: Floats) -> Floats:
    """Returns [window, age]: the square root of the mean of the first `age` periods of `values` [window, period]."""
    padding = ((0, 0), (1, 0))
    sums = np.pad(np.nan_to_num(values).cumsum(axis=1), padding)
    counts = np.pad((~np.isnan(values)).cumsum(axis=1), padding)
    return np.asarray(np.sqrt(sums / np.maximum(counts, 1)))


def _find_next_observed_columns(values: Floats) -> Floats:
    """Returns [window, period]: the first column from each period on in which every target is observed, or inf."""
    observed_columns = np.where(np.isnan(values).any(axis=1), np.inf, np.arange(values.shape[2]))
    return np.minimum.accumulate(observed_columns[:, ::-1], axis=1)[:, ::-1]


def _build_search_tiers(windows: AnalogWindows, rules: AnalogRules) -> list[_SearchTier]:
    tiers = []
    max_depth = len(rules.match)
    for depth in range(max_depth, -1, -1):
        for source_name in rules.sources:
            source = ANALOG_SOURCES.index(source_name)
            if source == PREDECESSOR and depth < max_depth:
                continue  # a predecessor's group is the same at every depth
            indices = np.flatnonzero(windows.source == source)
            order = np.lexsort((windows.ids[indices], -windows.start[indices], windows.groups[indices, depth]))
            indices = indices[order]
            tiers.append(_SearchTier(depth, source, indices, windows.groups[indices, depth]))
    return tiers
