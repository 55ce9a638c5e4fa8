"""Input errors that show only in the counters of the whole catalog. They stop a run before any model loads."""

from chronos_dist.errors import InputError
from chronos_dist.series.layout import Layout
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.series.preprocessing.window import Window

MAX_ABSENT_SHARE = 0.05


def needs_audit(layout: Layout) -> bool:
    return layout.gaps is None or bool(layout.future_columns) or (layout.gaps == "zero" and bool(layout.covariates))


def audit_counters(counters: SeriesCounters, example_gap: str | None, window: Window) -> None:
    if window.layout.gaps is None:
        _require_few_gaps(counters, example_gap, window)
    _require_future_values(counters, window)
    if window.layout.gaps == "zero":
        _require_covariates_in_gaps(counters, example_gap, window.layout)


def _require_few_gaps(counters: SeriesCounters, example_gap: str | None, window: Window) -> None:
    if counters.absent_period_count <= MAX_ABSENT_SHARE * counters.period_count:
        return
    absent_share = counters.absent_period_count / counters.period_count
    message = (
        f"{absent_share:.0%} of the periods ({window.calendar.alias}) have no row, such as "
        f"{example_gap}. Set input.gaps to zero if nothing sold then, or to missing if it was not recorded."
    )
    inner_absent_count = counters.absent_period_count - counters.trailing_absent_period_count
    inner_period_count = counters.period_count - counters.trailing_absent_period_count
    if inner_absent_count <= MAX_ABSENT_SHARE * inner_period_count:
        message += " Or, if the series end on different dates, set origin: per_series."
    raise InputError(message)


def _require_future_values(counters: SeriesCounters, window: Window) -> None:
    for name in window.layout.future_columns:
        if counters.forecastable_count and not counters.planned_value_counts[name]:
            remedy = "give input.open as weekdays" if name == window.layout.open_column else "move it to input.past"
            raise InputError(
                f"column '{name}' has no values after the origin, {window.calendar.to_time(window.origin.period)}. Add "
                f"future rows with an empty target, name a plan table in input.future, or {remedy}."
            )


def _require_covariates_in_gaps(counters: SeriesCounters, example_gap: str | None, layout: Layout) -> None:
    for name in layout.covariates:
        unfilled_count = counters.unfilled_period_counts[name]
        if unfilled_count > MAX_ABSENT_SHARE * counters.period_count:
            raise InputError(
                f"input.gaps is zero, but '{name}' has no value in the {unfilled_count / counters.period_count:.0%} "
                f"of periods without a row (such as {example_gap}), so the model would read any value as a sale. "
                "Give it for every period, past ones too, in the input or in input.future; or drop the covariate."
            )
