"""The path from rows to forecasts, which every command and API calls:

    read_shard -> prepare_batch -> run_model -> postprocess_forecast -> write_tables

Only `run_model` needs a loaded model. The stages exchange picklable values, so they can run in separate processes.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

import pyarrow as pa

from chronos_dist.distribution.calibration import KNOTS
from chronos_dist.inference.ensemble import Ensemble, list_distinct_members
from chronos_dist.inference.model_inputs import InputsByMember, OutputsByMember, build_model_inputs
from chronos_dist.inference.postprocessing import blend_members, build_member_forecast, build_prediction
from chronos_dist.inference.prediction import (
    ForecastRequest,
    Prediction,
    PreparedBatch,
    QuantileForecast,
    ignore_float_errors,
)
from chronos_dist.ingestion.file_staging import StagedFiles
from chronos_dist.new_items.forecaster import AnalogForecaster, MatchedSeries
from chronos_dist.runs.publisher import TableWriter
from chronos_dist.series.preprocessing.assemble import AssembledShard, assemble_shard
from chronos_dist.series.preprocessing.window import Window
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.storage.staging import HashRange
from chronos_dist.storage.tables import DataFile

if TYPE_CHECKING:  # the other stages must not import torch
    from chronos_dist.inference.predictor import Predictor


@dataclass(frozen=True)
class StageConfig:
    """What the stages compute for one origin."""

    window: Window
    request: ForecastRequest
    ensembles: tuple[Ensemble, ...]
    analog_forecaster: AnalogForecaster | None = None
    run_all_members: bool = False  # also where their weight is 0, so that a backtest can fit new weights
    keep_calibration_knots: bool = False  # even without a calibration, so that a backtest can fit one

    @property
    def member_levels(self) -> tuple[float, ...]:
        """The quantile levels at which the members are evaluated and blended."""
        levels = set(KNOTS) if self.keep_calibration_knots else set()
        for ensemble in self.ensembles:
            levels.update(self.request.levels if ensemble.calibration is None else KNOTS)
        return tuple(sorted(levels))


@dataclass(frozen=True)
class PreparedShard:
    """What the stages after the model need to know about a shard."""

    shard: Shard
    assembled: AssembledShard
    prepared_batch: PreparedBatch
    matched_series: MatchedSeries | None


@dataclass(frozen=True)
class ShardOutputs:
    by_member: OutputsByMember
    worker_id: str


@dataclass(frozen=True)
class ShardForecast:
    predictions: list[Prediction]  # one per ensemble
    uncalibrated: list[QuantileForecast]  # one per ensemble, at the member levels
    member_forecasts: dict[str, QuantileForecast]  # by member name, at the member levels


def read_shard(source: StagedFiles, hash_range: HashRange) -> Shard:
    """Reads all rows of the series whose key hash is in `hash_range`."""
    return source.read_shard(hash_range)


@ignore_float_errors
def prepare_batch(shard: Shard, config: StageConfig) -> tuple[InputsByMember, PreparedShard]:
    """Builds the histories, matches new series with analogs, and splits both into model inputs."""
    assembled = assemble_shard(shard, config.window)
    matched_series = None
    analog_inputs = {}
    if analog_forecaster := config.analog_forecaster:
        assembled, matched_series = analog_forecaster.match_new_series(shard, assembled, config.request)
        if matched_series:
            analog_inputs = build_model_inputs(matched_series.analog_batch.prepared, [analog_forecaster.ensemble])
    prepared_batch = PreparedBatch(assembled.batch, config.request, assembled.has_history)
    inputs = build_model_inputs(prepared_batch, config.ensembles, config.run_all_members)
    return inputs | analog_inputs, PreparedShard(shard, assembled, prepared_batch, matched_series)


def run_model(predictor: Predictor, inputs: InputsByMember) -> ShardOutputs:
    return ShardOutputs(predictor.run_inputs(inputs), predictor.worker_id)


@ignore_float_errors
def postprocess_forecast(prepared: PreparedShard, outputs: ShardOutputs, config: StageConfig) -> ShardForecast:
    """Interpolates, blends and calibrates the raw outputs, applies the output rules, and blends in the analogs."""
    batch = prepared.prepared_batch
    assembled = prepared.assembled
    member_forecasts = {}
    for member in list_distinct_members(config.ensembles):
        member_outputs = outputs.by_member[member.name]
        member_forecasts[member.name] = build_member_forecast(batch, config.member_levels, member_outputs)

    predictions = []
    uncalibrated = []
    for ensemble in config.ensembles:
        blended = blend_members(ensemble, batch, member_forecasts)
        prediction = build_prediction(ensemble, batch, blended, assembled.is_closed)
        if config.analog_forecaster and prepared.matched_series:
            prediction = config.analog_forecaster.blend_prediction(
                prediction, assembled, prepared.matched_series, outputs.by_member
            )
        uncalibrated.append(blended)
        predictions.append(prediction)
    return ShardForecast(predictions, uncalibrated, member_forecasts)


def write_tables(
    writer: TableWriter, origin: date, attempt_name: str, tables: Mapping[str, pa.Table]
) -> dict[str, DataFile]:
    """Writes one Parquet file for each table that has rows."""
    files = {}
    for table_name, rows in tables.items():
        if len(rows):
            files[table_name] = writer.write_file(table_name, origin, rows, attempt_name)
    return files


def create_attempt_name(hash_range: HashRange) -> str:
    """The random suffix prevents a retried task from writing to the files of an attempt that is still running."""
    return f"{hash_range.index:05}-{uuid.uuid4().hex[:8]}"
