"""Stages the corpora of a training run as full histories, truncated so that the last two horizons stay unseen."""

import math
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import numpy as np

from chronos_dist.config import ForecastSpec
from chronos_dist.config.training import CorpusSettings
from chronos_dist.engines.protocol import Engine
from chronos_dist.errors import InputError
from chronos_dist.inference.resolver import ModelResolver
from chronos_dist.inference.selection import ModelSelection
from chronos_dist.ingestion.file_staging import StagedFiles, stage_inputs
from chronos_dist.ingestion.inputs import Inputs, open_inputs
from chronos_dist.pipeline.stages import StageConfig, prepare_batch, read_shard
from chronos_dist.runs.plan import RunPlan, resolve_plan
from chronos_dist.runs.run import Run, choose_engine
from chronos_dist.series.batch import Floats
from chronos_dist.series.layout import Layout
from chronos_dist.series.time.calendar import NEVER
from chronos_dist.series.time.origin import Origin
from chronos_dist.storage.location import Location
from chronos_dist.storage.staging import HashRange
from chronos_dist.training.corpus import MIN_HISTORY_LENGTH, Corpus, Histories, WindowSpec, load_array, save_array

VALIDATION_WINDOW_COUNT = 256


@dataclass(frozen=True)
class StagedCorpora:
    corpora: list[Corpus]
    validation_file: Location
    inputs: list[Inputs]


@dataclass(frozen=True)
class HistoryReader:
    """Reads full histories up to an origin, preprocessed as for a forecast."""

    source: StagedFiles
    config: StageConfig

    @classmethod
    def from_plan(cls, plan: RunPlan, origin: Origin) -> HistoryReader:
        # Discontinued series are useful training data, so none is skipped as stale or ended.
        layout = replace(plan.window.layout, stale_after=NEVER)
        window = replace(plan.window, layout=layout, origin=origin, context=NEVER, horizon=1)
        config = StageConfig(window, plan.build_request(levels=()), ensembles=())
        return cls(replace(plan.source, listing_files=()), config)

    def read_histories(self, hash_range: HashRange) -> Floats:
        _, prepared = prepare_batch(read_shard(self.source, hash_range), self.config)
        return prepared.prepared_batch.batch.past


def build_window_spec(layout: Layout, context: int, horizon: int) -> WindowSpec:
    target_count = len(layout.target)
    known_indices = list(range(target_count, target_count + len(layout.known)))
    if layout.holidays:
        known_indices.append(layout.variate_count - 1)
    return WindowSpec(context, horizon, target_count, tuple(known_indices))


def stage_corpora(
    run: Run, plan: RunPlan, window_spec: WindowSpec, training_origin: Origin, validation_origin: Origin
) -> StagedCorpora:
    """The origins are the last periods that training and validation may see."""
    job = run.job
    engine = choose_engine(run.engines, plan.inputs)
    directory = run.staging_directory / "corpora"
    validation_file = directory / "validation.npy"
    with run.metrics.timer.measure_stage("split"):
        corpora = [_stage_corpus(plan, training_origin, directory / "input", engine, job.train.weight, mixup=False)]
        _stage_validation_windows(plan, validation_origin, window_spec, validation_file, engine)

    inputs = [plan.inputs]
    cutoff = plan.window.calendar.to_time(training_origin.period)
    for index, settings in enumerate(job.train.corpora):
        corpus_directory = directory / str(index)
        corpus_plan, origin = _plan_corpus(run, settings, window_spec, corpus_directory, cutoff, engine)
        inputs.append(corpus_plan.inputs)
        corpora.append(_stage_corpus(corpus_plan, origin, corpus_directory, engine, settings.weight, settings.mixup))
    return StagedCorpora(corpora, validation_file, inputs)


def _plan_corpus(
    run: Run, settings: CorpusSettings, window_spec: WindowSpec, directory: Location, cutoff: date, engine: Engine
) -> tuple[RunPlan, Origin]:
    """Returns the plan of an additional corpus, and the last period of it that training may see."""
    layout = settings.input
    inputs = open_inputs(layout, directory)
    has_same_variates = (
        build_window_spec(layout, window_spec.context_length, window_spec.horizon) == window_spec
        and layout.variate_count == run.job.input.variate_count
    )
    if not has_same_variates or (settings.mixup and layout.variate_count > 1):
        raise InputError(
            f"the corpus {layout.path} must have as many targets and covariates as the job's input, "
            "and with mixup exactly one target and no covariate."
        )
    plan = resolve_plan(
        ForecastSpec(input=layout, origin="per_series" if settings.per_series else "latest", horizon=1),
        inputs,
        partial(stage_inputs, inputs, engine, directory, run.metrics.timer),
        lambda _: ModelSelection(window_spec.context_length),
        ModelResolver(None),
        run.metrics.timer,
        full_history=True,
    )
    origin = plan.window.origin
    last_period = plan.window.calendar.find_period(cutoff) - 1  # the period that contains the cutoff may end after it
    if origin.period > last_period:
        origin = Origin(last_period, settings.per_series)

    # A corpus needs no future values, so planned columns are not audited.
    window = HistoryReader.from_plan(plan, origin).config.window
    plan.audit_input(run.metrics.timer, replace(window, layout=replace(layout, known=(), open=None)))
    return plan, origin


def _stage_corpus(
    plan: RunPlan, origin: Origin, directory: Location, engine: Engine, weight: float, mixup: bool
) -> Corpus:
    save_histories = partial(_save_histories, HistoryReader.from_plan(plan, origin), directory)
    files = []
    sizes = []
    for file, size in engine.map(save_histories, plan.hash_ranges, "staging a corpus"):
        if size:
            files.append(file)
            sizes.append(size)
    if not files:
        raise InputError(
            f"a corpus has no series with over {MIN_HISTORY_LENGTH} values before the last two horizons. "
            "Give a longer history, or lower the horizon."
        )
    return Corpus(files, sizes, weight, mixup)


def _save_histories(reader: HistoryReader, directory: Location, hash_range: HashRange) -> tuple[Location, int]:
    """Returns the file, and the number of training windows in it."""
    histories = Histories(reader.read_histories(hash_range))
    file = directory / f"{hash_range.index}.npy"
    save_array(file, histories.values)
    return file, len(histories.start_indices)


def _stage_validation_windows(
    plan: RunPlan, origin: Origin, window_spec: WindowSpec, file: Location, engine: Engine
) -> None:
    label = "choosing validation windows"
    save_windows = partial(
        _save_last_windows, HistoryReader.from_plan(plan, origin), window_spec, file.parent / "validation"
    )
    shard_files = engine.map(save_windows, plan.hash_ranges[:VALIDATION_WINDOW_COUNT], label)
    (window_count,) = engine.map(partial(_concatenate_files, shard_files), [file], label)
    if not window_count:
        raise InputError("no series has values both in and before the validation window. Lower the horizon.")


def _save_last_windows(
    reader: HistoryReader, window_spec: WindowSpec, directory: Location, hash_range: HashRange
) -> Location:
    values = reader.read_histories(hash_range)
    first_steps = np.full(len(values), values.shape[2] - window_spec.horizon)
    windows = window_spec.slice_windows(values, np.arange(len(values)), first_steps)
    max_window_count = math.ceil(VALIDATION_WINDOW_COUNT / hash_range.count)
    file = directory / f"{hash_range.index}.npy"
    save_array(file, windows[window_spec.is_trainable(windows)][:max_window_count])
    return file


def _concatenate_files(files: list[Location], merged_file: Location) -> int:
    windows = np.concatenate([load_array(file) for file in files])
    save_array(merged_file, windows)
    return len(windows)
