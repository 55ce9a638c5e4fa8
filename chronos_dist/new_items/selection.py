"""Finds a shard's new series, and adds those without history to the assembled shard."""

from collections import Counter
from dataclasses import replace

import numpy as np

from chronos_dist.new_items.lifecycles import AnalogRules, NewSeries, SeriesLifecycles
from chronos_dist.series.batch import Bools, Floats, Ints
from chronos_dist.series.demand import classify_series
from chronos_dist.series.preprocessing.assemble import AssembledShard
from chronos_dist.series.preprocessing.window import Window
from chronos_dist.series.shuffle.fragments import Shard

NO_ANALOGS_REASON = "new, and without analogs"


def select_new_series(shard: Shard, assembled: AssembledShard, window: Window, rules: AnalogRules) -> NewSeries:
    """Returns the new series that analogs may forecast: unsigned ones in the batch, and those that have not sold."""
    new_series = SeriesLifecycles(shard, window, rules).find_new_series()
    batch_indices = find_batch_indices(shard, assembled, new_series)
    is_in_batch = batch_indices >= 0
    history = assembled.batch.history[batch_indices[is_in_batch]]
    # A series that has sold and is not in the batch was skipped for a reason that still applies.
    is_eligible = new_series.is_unsold.copy()
    is_eligible[is_in_batch] = ~classify_series(history, window.layout.signed, window.layout.counts).is_signed.any(
        axis=1
    )
    return new_series.take(np.flatnonzero(is_eligible))


def find_batch_indices(shard: Shard, assembled: AssembledShard, new_series: NewSeries) -> Ints:
    """Returns the index of each new series in the batch, or -1."""
    batch_indices = np.full(len(shard), -1)
    batch_indices[assembled.shard_indices] = np.arange(len(assembled.shard_indices))
    return np.asarray(batch_indices[new_series.series_indices])


def add_new_series(
    shard: Shard, assembled: AssembledShard, new_series: NewSeries, has_analogs: Bools
) -> AssembledShard:
    """Appends the new series that are not in the batch: to the batch if they have analogs, else to the skipped."""
    is_missing = find_batch_indices(shard, assembled, new_series) < 0
    added = new_series.take(np.flatnonzero(is_missing & has_analogs))
    unmatched_indices = new_series.series_indices[is_missing & ~has_analogs]

    skipped_indices = shard.find_series_indices(assembled.skipped_keys)
    is_still_skipped = ~np.isin(skipped_indices, new_series.series_indices[is_missing])
    skipped_indices = np.concatenate([skipped_indices[is_still_skipped], unmatched_indices])
    skip_reasons = [assembled.skip_reasons[index] for index in np.flatnonzero(is_still_skipped)]
    skip_reasons += [NO_ANALOGS_REASON] * len(unmatched_indices)

    shard_indices = np.concatenate([assembled.shard_indices, added.series_indices])
    batch = replace(
        assembled.batch,
        past=_append_masked_rows(assembled.batch.past, len(added)),
        future=None if assembled.batch.future is None else _append_masked_rows(assembled.batch.future, len(added)),
        ids=shard.ids[shard_indices],
    )
    counters = replace(
        assembled.counters,
        series_count=len(shard_indices) + len(skipped_indices),
        skipped_counts=Counter(skip_reasons),
    )
    all_false = np.zeros(len(added), dtype=bool)
    return replace(
        assembled,
        batch=batch,
        shard_indices=shard_indices,
        keys=shard.keys.take(shard_indices),
        origins=np.concatenate([assembled.origins, added.origin]),
        is_closed=np.concatenate([assembled.is_closed, added.is_closed]),
        has_plan_holes=np.concatenate([assembled.has_plan_holes, all_false]),
        has_history=np.concatenate([assembled.has_history, all_false]),
        skipped_keys=shard.keys.take(skipped_indices),
        skip_reasons=skip_reasons,
        counters=counters,
    )


def _append_masked_rows(values: Floats, row_count: int) -> Floats:
    return np.concatenate([values, np.full((row_count, *values.shape[1:]), np.nan)])
