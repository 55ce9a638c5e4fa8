"""Builds a shard's batch: applies the rules for gaps, stock-outs and closed periods, and skips unusable series."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from chronos_dist.series.batch import Batch, Bools, Floats, Ints
from chronos_dist.series.keys import describe_key
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.series.preprocessing.covariates import count_holidays, encode_categories
from chronos_dist.series.preprocessing.window import ShardGrid, Window
from chronos_dist.series.shuffle.fragments import Shard


@dataclass(frozen=True)
class AssembledShard:
    batch: Batch

    # One row for each series of the batch.
    shard_indices: Ints
    keys: pa.Table
    origins: Ints
    is_closed: Bools  # [series, step]
    has_plan_holes: Bools
    has_history: Bools  # False for a new series that only its analogs can forecast

    skipped_keys: pa.Table
    skip_reasons: list[str]
    counters: SeriesCounters
    example_gap: str | None


@dataclass(frozen=True)
class Observations:
    history: Floats  # [series, target, period]
    is_closed: Bools  # [series, period + step]
    is_expected: Bools  # [series, period]: on sale, open and in stock
    has_row: Bools  # [series, period]
    infinite_value_count: int


def build_observations(grid: ShardGrid) -> Observations:
    """Returns the target histories, with NaN in the periods that carry no information about demand."""
    layout = grid.window.layout
    history_length = grid.history_length
    history = np.stack(
        [grid.sales.aggregate_column(name, layout.aggregate)[:, :history_length] for name in layout.target], axis=1
    )
    is_infinite = np.isinf(history)
    history[is_infinite] = np.nan

    is_closed = grid.get_closed_mask()
    is_masked = is_closed[:, :history_length].copy()
    if layout.in_stock:
        is_masked |= grid.get_column(layout.in_stock, "min")[:, :history_length] == 0
    is_masked[:, -1] |= grid.window.origin.is_masked
    is_expected = grid.has_started & ~is_masked

    has_row = grid.sales.get_occupancy_mask()[:, :history_length]
    if layout.gaps == "zero":
        np.copyto(history, 0.0, where=~has_row[:, None])
    np.copyto(history, np.nan, where=~is_expected[:, None])
    return Observations(history, is_closed, is_expected, has_row, int(is_infinite.sum()))


def assemble_shard(shard: Shard, window: Window) -> AssembledShard:
    grid = ShardGrid(shard, window)
    observed = build_observations(grid)
    is_absent = observed.is_expected & ~observed.has_row

    skip_masks = _build_skip_masks(grid, observed, is_absent)
    reasons = list(skip_masks)
    reason_indices = np.select(list(skip_masks.values()), range(len(reasons)), -1)
    kept_indices = np.flatnonzero(grid.has_rows & (reason_indices < 0))
    skipped_indices = np.flatnonzero(grid.has_rows & (reason_indices >= 0))
    skip_reasons = [reasons[index] for index in reason_indices[skipped_indices]]

    is_closed = observed.is_closed[kept_indices, grid.history_length :]
    columns = _read_covariate_columns(grid, kept_indices)
    past, future = _stack_variates(grid, kept_indices, observed.history[kept_indices], columns)

    counters = SeriesCounters(
        series_count=int(grid.has_rows.sum()),
        forecastable_count=len(kept_indices),
        period_count=int(observed.is_expected.sum()),
        absent_period_count=int(is_absent.sum()),
        trailing_absent_period_count=int(_count_trailing(is_absent, observed.has_row).sum()),
        infinite_value_count=observed.infinite_value_count,
        skipped_counts=Counter(skip_reasons),
    )
    has_plan_holes = np.zeros(len(kept_indices), dtype=bool)
    for name in window.layout.future_columns:
        is_planned = ~np.isnan(columns[name][:, grid.history_length :])
        is_hole = ~is_planned & ~is_closed
        has_plan_holes |= is_hole.any(axis=1)
        counters += SeriesCounters(plan_hole_count=int(is_hole.sum()))
        counters.planned_value_counts[name] = int(is_planned.sum())
    for name in window.layout.covariates:
        is_unfilled = is_absent[kept_indices] & np.isnan(columns[name][:, : grid.history_length])
        counters.unfilled_period_counts[name] = int(is_unfilled.sum())

    return AssembledShard(
        batch=Batch(past, shard.ids[kept_indices], len(window.layout.target), future),
        shard_indices=kept_indices,
        keys=shard.keys.take(kept_indices),
        origins=grid.origins[kept_indices],
        is_closed=is_closed,
        has_plan_holes=has_plan_holes,
        has_history=np.ones(len(kept_indices), dtype=bool),
        skipped_keys=shard.keys.take(skipped_indices),
        skip_reasons=skip_reasons,
        counters=counters,
        example_gap=_describe_first_gap(shard, grid, is_absent),
    )


def _build_skip_masks(grid: ShardGrid, observed: Observations, is_absent: Bools) -> dict[str, Bools]:
    """Returns a mask of series for each reason in the table `skipped`. The first matching reason applies."""
    window = grid.window
    layout = window.layout
    has_value = np.logical_not(np.isnan(observed.history))
    periods_since_value = _count_trailing(observed.is_expected, np.logical_or.reduce(has_value, axis=1))
    is_stale = (periods_since_value >= (layout.stale_after or window.horizon)) & grid.has_observations
    is_mostly_absent = 2 * is_absent.sum(axis=1) > observed.is_expected.sum(axis=1)
    per_series_hint = "" if window.origin.is_per_series else " (or origin: per_series)"
    return {
        "ended: see the item table": grid.end_periods <= grid.origins,
        "not launched yet: see the item table": grid.is_unlaunched,
        "never sold: input.start is first_sale": ~grid.has_started[:, -1],
        "stale: no recent value; see input.stale_after": grid.has_ended | is_stale,
        "no values in the context window": (has_value.sum(axis=2) == 0).any(axis=1),
        f"mostly absent: set input.gaps{per_series_hint}": is_mostly_absent & (layout.gaps is None),
    }


def _describe_first_gap(shard: Shard, grid: ShardGrid, is_absent: Bools) -> str | None:
    if not is_absent.any():
        return None
    series_index, column_index = divmod(int(is_absent.argmax()), grid.history_length)
    period = grid.origins[series_index] - grid.history_length + 1 + column_index
    return f"{describe_key(shard.keys, series_index)} at {grid.window.calendar.to_time(period)}"


def _count_trailing(mask: Bools, stop_mask: Bools) -> Ints:
    """Counts the true values of `mask` in each row after the last true value of `stop_mask`."""
    is_trailing = ~np.logical_or.accumulate(stop_mask[:, ::-1], axis=1)
    return np.asarray(np.count_nonzero(is_trailing & mask[:, ::-1], axis=1))


def _read_covariate_columns(grid: ShardGrid, series_indices: Ints) -> dict[str, Floats]:
    """Returns each covariate and planned column as [series, period + step]."""
    window = grid.window
    columns = {}
    for name in dict.fromkeys((*window.layout.covariates, *window.layout.future_columns)):
        columns[name] = grid.get_column(name, "max" if name in window.categorical_columns else "mean")[series_indices]
    return columns


def _stack_variates(
    grid: ShardGrid, series_indices: Ints, history: Floats, columns: dict[str, Floats]
) -> tuple[Floats, Floats | None]:
    """Returns the past and the future of the targets, the covariates and the holiday count, in that order."""
    window = grid.window
    layout = window.layout
    history_length = grid.history_length
    if layout.variate_count == len(layout.target):
        return history, None

    variates = np.full((len(series_indices), layout.variate_count, history_length + window.horizon), np.nan)
    variates[:, : len(layout.target), :history_length] = history
    for variate_index, name in enumerate(layout.covariates, len(layout.target)):
        values = columns[name] if name in layout.known else columns[name][:, :history_length]
        if name in window.categorical_columns:
            values = encode_categories(values, history[:, 0])
        variates[:, variate_index, : values.shape[1]] = values
    if layout.holidays and len(series_indices):
        periods, row_indices = grid.get_period_ranges(series_indices)
        holiday_counts = count_holidays(layout.holidays, window.calendar, periods.ravel())
        variates[:, -1] = holiday_counts.reshape(periods.shape)[row_indices]
    np.copyto(variates[..., :history_length], np.nan, where=~grid.has_started[series_indices, None])
    return variates[..., :history_length], variates[..., history_length:]
