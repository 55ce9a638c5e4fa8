"""Counts per time. The driver infers the calendar and the origin from these, without reading rows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.series.batch import Ints


@dataclass(frozen=True)
class TimeHistogram:
    times: Ints  # ticks, days or periods, in ascending order
    counts: Ints

    def __len__(self) -> int:
        return len(self.times)

    @classmethod
    def from_values(cls, values: Ints) -> "TimeHistogram":
        value_counts = pc.value_counts(pa.array(values))
        return cls.from_counts(value_counts.field("values").to_numpy(), value_counts.field("counts").to_numpy())

    @classmethod
    def from_counts(cls, values: Ints, counts: Ints) -> "TimeHistogram":
        """Sums `counts` by `values`, which may be unsorted and contain duplicates."""
        distinct_values, bin_indices = np.unique(values, return_inverse=True)
        return cls(distinct_values, np.bincount(bin_indices, counts, len(distinct_values)).astype(np.int64))

    @classmethod
    def merge(cls, histograms: Iterable["TimeHistogram"]) -> "TimeHistogram":
        histograms = list(histograms)
        times = np.concatenate([histogram.times for histogram in histograms])
        counts = np.concatenate([histogram.counts for histogram in histograms])
        return cls.from_counts(times, counts)

    def take_last(self, bin_count: int) -> "TimeHistogram":
        return TimeHistogram(self.times[-bin_count:], self.counts[-bin_count:])

    def count_between(self, starts: Ints, stops: Ints) -> Ints:
        """Returns the total count in each half-open interval [start, stop)."""
        prefix_sums = np.concatenate([[0], np.cumsum(self.counts)])
        return np.asarray(
            prefix_sums[np.searchsorted(self.times, stops)] - prefix_sums[np.searchsorted(self.times, starts)]
        )

    def count_at(self, times: Ints) -> Ints:
        return self.count_between(times, times + 1)
