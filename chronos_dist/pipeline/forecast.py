"""The pipeline of the forecast job. For each shard it writes Parquet files, and then a completion marker."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ConfigDict, with_config

from chronos_dist.distribution.copula import Copula
from chronos_dist.inference.model_inputs import InputsByMember
from chronos_dist.inference.prediction import ignore_float_errors
from chronos_dist.ingestion.file_staging import StagedFiles
from chronos_dist.pipeline.forecast_tables import ForecastTables
from chronos_dist.pipeline.stages import (
    PreparedShard,
    ShardOutputs,
    StageConfig,
    create_attempt_name,
    postprocess_forecast,
    prepare_batch,
    read_shard,
    write_tables,
)
from chronos_dist.runs.checks import compute_volumes
from chronos_dist.runs.examples import select_examples
from chronos_dist.runs.publisher import TableWriter
from chronos_dist.series.batch import Floats
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.storage.location import Location
from chronos_dist.storage.markers import MarkerStore
from chronos_dist.storage.serialization import decode_table_base64, encode_table_base64
from chronos_dist.storage.staging import HashRange
from chronos_dist.storage.tables import DataFile
from chronos_dist.totals.aggregator import PartialSumsFile
from chronos_dist.totals.tables import TotalTables


@with_config(ConfigDict(ser_json_inf_nan="constants"))
@dataclass(frozen=True)
class ShardMarker:
    files: dict[str, str]  # by table name, relative to the table
    counters: SeriesCounters
    top_sellers: str  # an Arrow table in base64
    volumes: list[list[float]]
    partials: list[PartialSumsFile]


@dataclass(frozen=True)
class ShardStatistics:
    """What the driver needs from a shard besides its files."""

    counters: SeriesCounters
    top_sellers: pa.Table
    volumes: Floats
    partial_sums: list[PartialSumsFile]


@dataclass(frozen=True)
class ShardTables:
    tables: dict[str, pa.Table]
    statistics: ShardStatistics


@dataclass(frozen=True)
class ShardResult:
    files: dict[str, DataFile]
    statistics: ShardStatistics
    worker_id: str | None  # None if the shard was reused from an earlier run


type ShardState = tuple[HashRange, PreparedShard | ShardTables]


@dataclass(frozen=True)
class ForecastTask:
    source: StagedFiles
    config: StageConfig
    tables: ForecastTables
    writer: TableWriter
    origin: date
    markers: MarkerStore[ShardMarker]
    covariances: Floats | None  # of the copula, if the job has totals
    seed: int

    def prepare(self, hash_range: HashRange) -> Iterator[tuple[InputsByMember, ShardState]]:
        """A shard that an earlier run completed has no model inputs."""
        completed = self.markers.load_completed_task(_format_marker_name(hash_range), self._copy_completed_shard)
        if completed:
            yield {}, (hash_range, completed)
        else:
            inputs, prepared = prepare_batch(read_shard(self.source, hash_range), self.config)
            yield inputs, (hash_range, prepared)

    def finalize(self, state: ShardState, outputs: ShardOutputs) -> ShardResult:
        hash_range, shard = state
        attempt_name = create_attempt_name(hash_range)
        worker_id = None
        if isinstance(shard, PreparedShard):
            shard = self._build_tables(shard, outputs, attempt_name)
            worker_id = outputs.worker_id

        files = write_tables(self.writer, self.origin, attempt_name, shard.tables)
        statistics = shard.statistics
        marker = ShardMarker(
            files={table_name: file.path for table_name, file in files.items()},
            counters=statistics.counters,
            top_sellers=encode_table_base64(statistics.top_sellers),
            volumes=statistics.volumes.tolist(),
            partials=statistics.partial_sums,
        )
        self.markers.save(_format_marker_name(hash_range), marker)
        return ShardResult(files, statistics, worker_id)

    @cached_property
    def _copula(self) -> Copula:
        """Built once per worker."""
        assert self.covariances is not None
        return Copula(self.covariances, self.seed)

    @ignore_float_errors
    def _build_tables(self, prepared: PreparedShard, outputs: ShardOutputs, attempt_name: str) -> ShardTables:
        assembled = prepared.assembled
        prediction = postprocess_forecast(prepared, outputs, self.config).predictions[0]
        # With totals, `prediction` also has the levels of the copula.
        published = prediction.select_levels(self.tables.results.levels)
        tables, counters = self.tables.results.build_tables(assembled, published)

        if self.config.analog_forecaster and prepared.matched_series:
            tables["analogs"] = self.config.analog_forecaster.build_table(
                assembled, published, prepared.matched_series, self.tables.schemas["analogs"]
            )
        partial_sums = []
        if totals := self.tables.totals:
            total_tables, group_sums = totals.build_series_tables(prepared.shard, assembled, prediction, self._copula)
            tables |= total_tables
            partial_sums = totals.aggregator.stage_group_sums(attempt_name, group_sums)

        calendar = self.config.window.calendar
        top_sellers = select_examples(published.mean[:, 0].sum(axis=1), assembled, published, calendar)
        volumes = compute_volumes(assembled, published, calendar.periods_per_week)
        return ShardTables(tables, ShardStatistics(counters, top_sellers, volumes, partial_sums))

    def _copy_completed_shard(self, staging_directory: Location, marker: ShardMarker) -> ShardTables:
        """Reads the rows back, since they must be written again with this run's id."""
        tables = {}
        for table_name, path in marker.files.items():
            with (self.writer.output.directory / table_name / path).open() as stream:
                rows = pq.ParquetFile(stream).read()
            tables[table_name] = rows.drop_columns("run_id").cast(self.tables.schemas[table_name])
        for file in marker.partials:
            self.source.staging.copy(file.file_name, staging_directory)
        statistics = ShardStatistics(
            marker.counters, decode_table_base64(marker.top_sellers), np.array(marker.volumes), marker.partials
        )
        return ShardTables(tables, statistics)


def _format_marker_name(hash_range: HashRange) -> str:
    return f"{hash_range.index:05}"


def write_group_totals(
    totals: TotalTables, writer: TableWriter, origin: date, files: list[PartialSumsFile], hash_range: HashRange
) -> DataFile:
    """Merges the shards' sums for the groups in `hash_range`, and writes their rows of `totals`."""
    rows = totals.build_group_table(files, hash_range)
    return writer.write_file("totals", origin, rows, f"groups-{hash_range.index:05}")
