"""The immutable plan of a run. Every command and API resolves it here, once, and `check` prints it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date

from chronos_dist.config import ForecastSpec
from chronos_dist.engines.timer import StageTimer
from chronos_dist.inference.prediction import ForecastRequest
from chronos_dist.inference.resolver import ModelResolver
from chronos_dist.inference.selection import ModelSelection, ModelSelector
from chronos_dist.ingestion.catalog import Catalog, ShuffledInput, audit_shards, count_shards, survey_catalog
from chronos_dist.ingestion.file_staging import StagedFiles, split_hash_space
from chronos_dist.ingestion.inputs import Inputs
from chronos_dist.series.demand import MIN_MODEL_OBSERVATIONS
from chronos_dist.series.preprocessing.audit import needs_audit
from chronos_dist.series.preprocessing.window import Window
from chronos_dist.series.time.origin import shift_origin
from chronos_dist.storage.staging import HashRange


@dataclass(frozen=True)
class RunPlan[Source = StagedFiles]:
    """It stays on the driver. Tasks get only the parts that they need, since `inputs` lists every input file."""

    inputs: Inputs
    shuffled: ShuffledInput[Source]
    catalog: Catalog
    window: Window
    models: ModelSelection
    shard_count: int  # the model stage uses more if the analogs of many new series would not fit

    @property
    def source(self) -> Source:
        return self.shuffled.source

    @property
    def origin(self) -> date:
        return self.window.calendar.to_time(self.window.origin.period)

    @property
    def hash_ranges(self) -> list[HashRange]:
        return split_hash_space(self.shard_count)

    def build_request(self, levels: tuple[float, ...], season: int | None = None) -> ForecastRequest:
        window = self.window
        return ForecastRequest(
            horizon=window.horizon,
            levels=levels,
            signed=window.layout.signed,
            counts=window.layout.counts,
            is_daily=window.calendar.is_daily,
            season=season or window.calendar.season,
            min_observations=MIN_MODEL_OBSERVATIONS if window.context >= MIN_MODEL_OBSERVATIONS else 0,
        )

    def build_earlier_window(self, period_offset: int) -> Window:
        """Returns the window whose origin is `period_offset` periods before that of the plan."""
        window = self.window
        origin = shift_origin(window.origin, period_offset, window.calendar, self.catalog.period_histogram)
        return replace(window, origin=origin)

    def audit_input(self, timer: StageTimer, window: Window | None = None) -> None:
        """Raises InputError for faults that show only across shards, in `window` or else in that of the plan."""
        window = window or self.window
        if needs_audit(window.layout):
            with timer.measure_stage("survey"):
                audit_shards(self.shuffled.map_shards, self.shard_count, window)


def resolve_plan[Source](
    spec: ForecastSpec,
    inputs: Inputs,
    shuffle_input: Callable[[], ShuffledInput[Source]],
    select_models: ModelSelector,
    resolver: ModelResolver,
    timer: StageTimer,
    full_history: bool = False,
) -> RunPlan[Source]:
    """Validates the models, shuffles the input, chooses the origin, pins the models and sizes the shards.

    With `full_history`, shards are sized for tasks that read every period instead of the context alone.
    """
    select_models(resolver)  # a missing or unsuitable model is reported before the input is read
    shuffled = shuffle_input()
    with timer.measure_stage("survey"):
        catalog = survey_catalog(spec, shuffled)

    calendar = shuffled.calendar
    # The origin decides which registry version and which fit apply.
    models = select_models(resolver.with_origin(calendar.to_time(catalog.origin.period), calendar.alias))
    window = Window(
        spec.input, inputs.columns.categorical_columns, calendar, catalog.origin, models.context, spec.horizon
    )
    shard_count = count_shards(spec, catalog, models.context, models.native_level_count, full_history)
    return RunPlan(inputs, shuffled, catalog, window, models, max(shard_count, shuffled.min_shard_count))
