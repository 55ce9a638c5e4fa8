"""Counts of series, periods and values that add up across shards."""

from collections import Counter
from dataclasses import dataclass, field, fields


@dataclass(frozen=True)
class SeriesCounters:
    # Set by preprocessing.
    series_count: int = 0
    forecastable_count: int = 0
    period_count: int = 0  # periods in which a series was on sale, open and in stock
    absent_period_count: int = 0  # such periods without a row
    trailing_absent_period_count: int = 0  # absent periods after a series' last row
    infinite_value_count: int = 0
    plan_hole_count: int = 0
    planned_value_counts: Counter[str] = field(default_factory=Counter)  # future values, by column
    unfilled_period_counts: Counter[str] = field(default_factory=Counter)  # absent periods without a value, by column
    skipped_counts: Counter[str] = field(default_factory=Counter)  # series, by reason

    # Set by analog matching.
    matched_count: int = 0
    unmatched_count: int = 0
    widened_match_count: int = 0
    unused_predecessor_count: int = 0

    # Set after the model has run.
    forecast_count: int = 0
    fallback_count: int = 0
    flag_counts: Counter[str] = field(default_factory=Counter)  # series, by flag

    def __add__(self, other: "SeriesCounters") -> "SeriesCounters":
        sums = {}
        for counter in fields(self):
            sums[counter.name] = getattr(self, counter.name) + getattr(other, counter.name)
        return SeriesCounters(**sums)

    @property
    def skip_reasons(self) -> dict[str, int]:
        """The number of skipped series by reason, the most frequent first."""
        return dict(self.skipped_counts.most_common())
