"""Scores the methods for new series on the latest launches, each from its own origins and its own earlier analogs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pyarrow as pa

from chronos_dist.backtesting.launch_methods import LaunchMethods
from chronos_dist.engines.pipeline import Pipeline
from chronos_dist.evaluation.ground_truth import Actuals
from chronos_dist.evaluation.metrics import METRIC_FIELDS, Errors, merge_sums, to_metrics, to_sums_table
from chronos_dist.inference.ensemble import Ensemble, EnsembleMember
from chronos_dist.inference.prediction import ForecastRequest, QuantileForecast, ignore_float_errors
from chronos_dist.inference.predictor import Predictor
from chronos_dist.limits import DECILES
from chronos_dist.models.checkpoint import Checkpoint
from chronos_dist.models.sources import ANALOG_BASELINE
from chronos_dist.new_items.collection import LibraryFile, build_analog_rules, collect_all_analogs
from chronos_dist.new_items.library import AnalogLibrary, AnalogMatches
from chronos_dist.new_items.lifecycles import LAUNCHES, NewSeries
from chronos_dist.runs.inference_setup import configure_inference
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.run import Run, choose_engine
from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.filling import compute_observed_mean, gather_columns
from chronos_dist.series.shuffle.listing import NO_PREDECESSOR

LAUNCH_SCORES_SCHEMA = pa.schema([("method", pa.string()), ("age", pa.int32()), *METRIC_FIELDS])
AGE_FRACTIONS = (0, 3 / 56, 1 / 4, 1 / 2)  # of new_items.periods: by default 0, 3, 14 and 28 days
LAUNCHES_PER_TASK = 64

type LaunchInput = tuple[NewSeries, AnalogMatches, int]  # with their common age
type LaunchState = tuple[Floats, int]  # the actual values, and the age


def score_launches(run: Run, plan: RunPlan, main_member: EnsembleMember, lat_pfns: list[Checkpoint]) -> pa.Table:
    """Returns rows of `launch_scores`: none if no launch has both earlier launches and a full horizon of sales."""
    rules = replace(build_analog_rules(run.job, plan), sources=("launches",))
    library_file = collect_all_analogs(plan, rules, choose_engine(run.engines, plan.inputs))
    if library_file.file is None:
        return LAUNCH_SCORES_SCHEMA.empty_table()
    analog_ensemble = Ensemble.from_analog_models(ANALOG_BASELINE, *lat_pfns)
    setup = configure_inference(run, plan, [Ensemble.from_member(main_member)], analog_ensemble, pass_count=0)
    if run.metrics.engine is None:  # in a backtest, the metrics describe the models of the rolling windows
        setup.record_in(run.metrics)

    launch_count = run.job.backtest.launches
    ages = sorted(
        {min(round(fraction * rules.new_item_periods + 0.1), rules.new_item_periods - 1) for fraction in AGE_FRACTIONS}
    )
    task = LaunchTask(library_file, plan.build_request(DECILES), main_member, lat_pfns, launch_count, ages[-1])
    pipeline = Pipeline(task.prepare, setup.predictor_factory, task.run_methods, task.finalize)
    chunks = list(product(ages, range(0, launch_count, LAUNCHES_PER_TASK)))
    error_sums = setup.engine.run_pipeline(pipeline, chunks, "backtesting launches").results
    if not error_sums:
        return LAUNCH_SCORES_SCHEMA.empty_table()
    return to_metrics(merge_sums(error_sums)).cast(LAUNCH_SCORES_SCHEMA)


@dataclass(frozen=True)
class LaunchTask:
    library_file: LibraryFile
    request: ForecastRequest
    main_member: EnsembleMember
    lat_pfns: list[Checkpoint]
    launch_count: int
    max_age: int

    def prepare(self, chunk: tuple[int, int]) -> Iterator[tuple[LaunchInput, LaunchState]]:
        """Presents some launches as they were `age` periods after their start."""
        age, start_index = chunk
        horizon = self.request.horizon
        launches = self._library.windows.take(self._launch_indices[start_index : start_index + LAUNCHES_PER_TASK])
        history = gather_columns(
            launches.values, np.arange(age - self.library_file.rules.new_item_periods, age)[None, None]
        )
        new_series = NewSeries(
            series_indices=np.arange(len(launches)),
            start=launches.start,
            origin=launches.start + age - 1,
            history=history,
            is_closed=np.zeros((len(launches), horizon), dtype=bool),
            is_unsold=np.full(len(launches), age == 0),
            groups=launches.groups,
            predecessor=np.full(len(launches), NO_PREDECESSOR),
        )
        matches = self._library.select_analogs(new_series)
        is_scorable = matches.analog_count > 0
        if age > 0:
            is_scorable &= ~np.isnan(compute_observed_mean(history)).any(axis=1)
        indices = np.flatnonzero(is_scorable)
        if len(indices):
            actual = launches.values[indices, :, age : age + horizon]
            yield (new_series.take(indices), matches.take(indices), age), (actual, age)

    @ignore_float_errors
    def run_methods(self, predictor: Predictor, launch_input: LaunchInput) -> dict[str, QuantileForecast]:
        methods = LaunchMethods(self._library, self.library_file, self.request, self.main_member, self.lat_pfns)
        return methods.forecast_launches(predictor, *launch_input)

    @ignore_float_errors
    def finalize(self, state: LaunchState, forecasts: dict[str, QuantileForecast]) -> pa.Table:
        actual, age = state
        # A launch has no earlier history, and therefore neither a MASE scale nor a reference forecast.
        actuals = Actuals(actual, np.full(actual.shape[:2], np.nan), np.full_like(actual, np.nan))
        error_sums = []
        for method_name, forecast in forecasts.items():
            errors = Errors(actuals, forecast.values, DECILES, forecast.mean)
            error_sums.append(to_sums_table(errors.sum_by_group(0, 1), method=method_name, age=str(age)))
        return pa.concat_tables(error_sums)

    @cached_property
    def _library(self) -> AnalogLibrary:
        library = self.library_file.load_library()
        assert library
        return library

    @cached_property
    def _launch_indices(self) -> Ints:
        """The latest launches in the library that have a full horizon of sales at every age."""
        windows = self._library.windows
        last_periods = windows.start + self.max_age + self.request.horizon - 1
        is_complete = last_periods <= self.library_file.window.origin.period
        indices = np.flatnonzero((windows.source == LAUNCHES) & is_complete)
        latest_first = np.lexsort((windows.ids[indices], -windows.start[indices]))
        return np.asarray(indices[latest_first][: self.launch_count])
