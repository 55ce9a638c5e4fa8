"""Chooses the windows of a backtest."""

from chronos_dist.config.models import BacktestSettings
from chronos_dist.errors import InputError
from chronos_dist.inference.ensemble import list_distinct_members
from chronos_dist.registry.store import to_datetime
from chronos_dist.runs.plan import RunPlan
from chronos_dist.series.preprocessing.window import Window


def choose_windows(plan: RunPlan, settings: BacktestSettings, needs_fit: bool) -> tuple[list[Window], list[str]]:
    """Returns the windows, the oldest first, and notes for the run summary.

    Windows do not overlap, so all actual values of one are known at the origin of the next.
    """
    all_windows = _list_windows(plan, settings, needs_fit)
    windows = all_windows
    notes = []
    training_ends = []
    for member in list_distinct_members(plan.models.ensembles):
        if member.source.learned_until:
            training_ends.append((member.source.learned_until, member.source.name))

    if training_ends:  # a model must be neither scored nor weighted on periods that it was trained on
        training_end, model_name = max(training_ends)
        calendar = plan.window.calendar
        windows = [window for window in windows if to_datetime(calendar.to_time(window.origin.period)) >= training_end]
        min_window_count = 2 if needs_fit else 1
        if len(windows) < min_window_count:
            raise InputError(
                f"{model_name} was trained on data up to {training_end:%Y-%m-%d}, which leaves {len(windows)} of the "
                f"{min_window_count} windows needed. Backtest when there are more sales, or use a version trained "
                "at an earlier origin."
            )
        if dropped_count := len(all_windows) - len(windows):
            notes.append(f"dropped {dropped_count} windows that overlap the training data of {model_name}")
    if needs_fit:
        fit_window_count = max(1, len(windows) - settings.windows)
        notes.append(f"the first scored window uses a fit on {fit_window_count} earlier windows")
    return windows, notes


def _list_windows(plan: RunPlan, settings: BacktestSettings, needs_fit: bool) -> list[Window]:
    horizon = plan.window.horizon
    period_count = plan.catalog.period_count
    available_count = (period_count - 1) // horizon
    required_count = settings.windows + 1 if needs_fit else settings.windows
    if available_count < required_count:
        fit_hint = " (one is only used for the fit)" if needs_fit else ""
        raise InputError(
            f"the data span {period_count:,} periods, too few for {required_count} windows of {horizon}"
            f"{fit_hint} and a history. Lower backtest.windows or the horizon."
        )
    preferred_count = settings.windows + settings.fit_windows if needs_fit else settings.windows
    # The earliest possible window has less than a horizon of history, and would distort the fit.
    window_count = max(required_count, min(preferred_count, available_count - 1))
    return [plan.build_earlier_window(number * horizon) for number in range(window_count, 0, -1)]
