"""Finds a shard's new series, and extracts the windows of its other series that can serve as analogs."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.config.new_items import ANALOG_SOURCES, AnalogSource
from chronos_dist.new_items.windows import AnalogWindows
from chronos_dist.series.batch import Bools, Floats, Ints
from chronos_dist.series.demand import classify_series
from chronos_dist.series.filling import gather_columns
from chronos_dist.series.hashing import Hashes, mix_bits
from chronos_dist.series.keys import encode_column, hash_values
from chronos_dist.series.preprocessing.assemble import build_observations
from chronos_dist.series.preprocessing.window import ShardGrid, Window
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.series.shuffle.listing import NO_PREDECESSOR
from chronos_dist.series.time.calendar import NEVER
from chronos_dist.series.time.origin import Origin

PREDECESSOR, LAUNCHES, LAST_YEAR = range(len(ANALOG_SOURCES))
PREDECESSOR_WINDOW_COUNT = 8  # one week apart


@dataclass(frozen=True)
class AnalogRules:
    match: tuple[str, ...]
    sources: tuple[AnalogSource, ...]
    new_item_periods: int  # the number of periods for which a series counts as new
    first_period: int  # the first period of the input table

    def get_window_length(self, window: Window) -> int:
        """Returns the number of periods in an analog window, including a margin for weekday alignment."""
        return self.new_item_periods + window.horizon + window.calendar.periods_per_week // 2


@dataclass(frozen=True)
class NewSeries:
    """The series that launched within the last `new_item_periods` periods, or that launch within the horizon."""

    series_indices: Ints  # [series]: the index in the shard
    start: Ints  # [series]: the first period on sale
    origin: Ints  # [series]
    history: Floats  # [series, target, period]: the `new_item_periods` periods that end at the origin
    is_closed: Bools  # [series, step]
    is_unsold: Bools  # [series]: has no sale at or before the origin
    groups: Hashes  # [series, depth]
    predecessor: Hashes  # [series]

    def __len__(self) -> int:
        return len(self.series_indices)

    @property
    def age(self) -> Ints:
        """The number of periods on sale, up to and including the origin."""
        return np.maximum(self.origin - self.start + 1, 0)

    @property
    def delay(self) -> Ints:
        """The number of forecast steps before the launch."""
        return np.maximum(self.start - self.origin - 1, 0)

    def take(self, indices: Ints) -> NewSeries:
        return NewSeries(**{name: values[indices] for name, values in vars(self).items()})


class SeriesLifecycles:
    """The launch, last sale and end of each series in a shard, using only what is known at the window's origin."""

    def __init__(self, shard: Shard, window: Window, rules: AnalogRules) -> None:
        self._shard = shard
        self._window = window
        self._rules = rules
        self._origin = window.origin.period
        rows = shard.sales
        target_names = window.layout.target
        grid = ShardGrid(shard, replace(window, context=1, horizon=0))

        is_sale = np.any([rows.values[name] > 0 for name in target_names], axis=0) & (grid.row_periods <= self._origin)
        self._last_sale_periods = np.full(len(shard), -NEVER)
        np.maximum.at(self._last_sale_periods, rows.series_indices[is_sale], grid.row_periods[is_sale])

        # A series whose rows all lack a target is planned in the input itself. With later sales, it was backfilled.
        has_value = np.any([~np.isnan(rows.values[name]) for name in target_names], axis=0)
        value_counts = np.bincount(rows.series_indices[has_value], minlength=len(shard))
        first_plan_periods = np.where(value_counts > 0, NEVER, grid.first_row_periods)
        if shard.listing is not None:
            self._launch_periods = shard.listing.launch_periods
            self._end_periods = shard.listing.end_periods
            self._predecessor_ids = shard.listing.predecessor_ids
            first_plan_periods = np.minimum(first_plan_periods, shard.listing.first_plan_periods)
        else:
            self._launch_periods = np.full(len(shard), NEVER)
            self._end_periods = np.full(len(shard), NEVER)
            self._predecessor_ids = np.full(len(shard), NO_PREDECESSOR)

        is_plan_ignored = (self._launch_periods < NEVER) | grid.has_observations
        expected_starts = np.where(is_plan_ignored, self._launch_periods, first_plan_periods)
        self._has_started = grid.has_observations & (grid.first_periods <= self._origin)
        self._start_periods = np.where(self._has_started, grid.first_periods, expected_starts)

    def find_new_series(self) -> NewSeries:
        origin = self._origin
        horizon = self._window.horizon
        new_item_periods = self._rules.new_item_periods
        starts = self._start_periods
        # A series that starts with the table may be older, unless the item table dates its launch.
        has_launch_date = (self._rules.first_period <= self._launch_periods) & (self._launch_periods < NEVER)
        is_launch = (starts > self._rules.first_period) | has_launch_date
        is_new = (starts > origin + 1 - new_item_periods) & (starts <= origin + horizon)
        indices = np.flatnonzero(is_launch & is_new & (self._end_periods > origin))

        origins = np.full(len(indices), origin)
        history, is_closed = self._read_history(indices, origins, new_item_periods, horizon)
        is_closed |= origin + 1 + np.arange(horizon) < starts[indices, None]
        is_unsold = self._last_sale_periods[indices] == -NEVER
        group_ids = self._hash_groups(indices)
        predecessor_ids = self._predecessor_ids[indices]
        return NewSeries(indices, starts[indices], origins, history, is_closed, is_unsold, group_ids, predecessor_ids)

    def extract_analog_windows(self, group_ids: Hashes | None) -> AnalogWindows:
        """Returns the windows of the groups and predecessors in `group_ids`, or of all groups if it is None.

        Values after the origin are masked.
        """
        rules = self._rules
        calendar = self._window.calendar
        indices = np.flatnonzero(self._has_started)
        starts = self._start_periods[indices]
        last_sales = np.minimum(self._last_sale_periods, self._end_periods)[indices]
        parts = []

        if ANALOG_SOURCES[LAUNCHES] in rules.sources:
            # A first sale soon after the table starts may be that of an existing slow mover, not a launch.
            is_launch = starts >= rules.first_period + rules.new_item_periods
            parts.append(self._extract_windows(LAUNCHES, indices[is_launch], starts[is_launch], group_ids))

        if ANALOG_SOURCES[LAST_YEAR] in rules.sources:
            window_start = self._origin - calendar.periods_per_year - rules.new_item_periods + 1
            is_on_sale = (starts <= window_start) & (last_sales >= window_start)
            window_starts = np.full(is_on_sale.sum(), window_start)
            parts.append(self._extract_windows(LAST_YEAR, indices[is_on_sale], window_starts, group_ids))

        if ANALOG_SOURCES[PREDECESSOR] in rules.sources:
            is_predecessor = np.isin(self._shard.ids[indices], [] if group_ids is None else group_ids)
            is_predecessor &= last_sales > -NEVER
            # Shift by complete weeks so that weekdays align, until the horizon ends by the predecessor's last sale.
            week = calendar.periods_per_week
            week_offsets = (last_sales[is_predecessor] - self._origin - self._window.horizon) // week
            latest_starts = self._origin + 1 - rules.new_item_periods + week * week_offsets
            for window_index in range(PREDECESSOR_WINDOW_COUNT):
                window_starts = latest_starts - week * window_index
                parts.append(self._extract_windows(PREDECESSOR, indices[is_predecessor], window_starts, group_ids))
        return AnalogWindows.concatenate(parts)

    def _extract_windows(self, source: int, indices: Ints, starts: Ints, group_ids: Hashes | None) -> AnalogWindows:
        """Returns the most recent windows that begin at `starts`, except those that are signed or unobserved."""
        length = self._rules.get_window_length(self._window)
        ids = self._shard.ids[indices]
        groups = self._hash_groups(indices)
        if source == PREDECESSOR:
            groups = ids[:, None].repeat(groups.shape[1], axis=1)
        # Candidates have placeholder values, so that only the selected windows are read.
        candidates = AnalogWindows(
            self._shard.keys.take(indices), ids, np.full(len(indices), source), starts, groups, np.empty(len(indices))
        )
        selection = candidates.select_latest(group_ids, self._origin - length)
        values, _ = self._read_history(indices[selection], starts[selection] + length - 1, length, 0)
        is_signed = classify_series(values, self._window.layout.signed, "auto").is_signed
        is_usable = ~(is_signed | np.isnan(values).all(axis=2)).any(axis=1)
        return replace(candidates.take(selection), values=np.maximum(values, 0)).take(np.flatnonzero(is_usable))

    def _read_history(self, indices: Ints, last_periods: Ints, length: int, horizon: int) -> tuple[Floats, Bools]:
        """Returns the `length` periods that end at `last_periods`, and the closed mask of the next `horizon` steps.

        The history is [series, target, period], masked after the origin. The closed mask is [series, step].
        """
        if not len(indices):
            return np.empty((0, len(self._window.layout.target), length)), np.empty((0, horizon), dtype=bool)
        history_window = replace(self._window, origin=Origin(self._origin), context=length, horizon=horizon)
        grid = ShardGrid(self._shard.take(indices), history_window, (self._start_periods[indices], last_periods))
        observations = build_observations(grid)
        offsets = np.arange(1 - length, 1)
        last_known_period = self._origin - 1 if self._window.origin.is_masked else self._origin
        column_indices = np.where(
            last_periods[:, None] + offsets > last_known_period, -1, grid.history_length - 1 + offsets
        )
        history = gather_columns(observations.history, column_indices[:, None])
        return history, observations.is_closed[:, grid.history_length :].copy()

    def _hash_groups(self, indices: Ints) -> Hashes:
        """Returns [series, depth]: at each depth, a hash of that many leading match attributes."""
        hashes = np.ones((len(indices), len(self._rules.match) + 1), dtype=np.uint64)
        if not len(indices):
            return hashes
        for depth, name in enumerate(self._rules.match, start=1):
            codes, dictionary = encode_column(self._shard.attributes[name].take(indices))
            hashes[:, depth] = mix_bits(hashes[:, depth - 1] ^ hash_values(_normalize_attribute(dictionary))[codes])
        return hashes


def _normalize_attribute(values: pa.Array) -> pa.Array:
    """Normalizes text so that ' Toys' matches 'toys' and 7.0 matches 7: the tables may come from different systems."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(values.cast(pa.string()), "NFKC")))
    return pc.replace_substring_regex(text, r"\.0*$", "")
