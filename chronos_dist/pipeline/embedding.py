"""The pipeline of `embed`, which runs a model's encoder instead of its forecast."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from chronos_dist.inference.prediction import ignore_float_errors
from chronos_dist.inference.predictor import Predictor
from chronos_dist.ingestion.file_staging import StagedFiles
from chronos_dist.models.sources import ModelSource
from chronos_dist.pipeline.stages import StageConfig, create_attempt_name, prepare_batch, read_shard, write_tables
from chronos_dist.runs.publisher import TableWriter
from chronos_dist.runs.result_tables import NOT_FINITE_REASON
from chronos_dist.series.batch import Batch
from chronos_dist.series.preprocessing.assemble import AssembledShard
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.storage.staging import HashRange
from chronos_dist.storage.tables import DataFile

EMBEDDING_FIELD = pa.field("embedding", pa.list_(pa.field("element", pa.float32())))


@dataclass(frozen=True)
class EmbeddingTask:
    source: StagedFiles
    config: StageConfig
    model: ModelSource
    schema: pa.Schema
    writer: TableWriter
    origin: date

    def prepare(self, hash_range: HashRange) -> Iterator[tuple[Batch, tuple[HashRange, AssembledShard]]]:
        _, prepared = prepare_batch(read_shard(self.source, hash_range), self.config)
        yield prepared.prepared_batch.batch, (hash_range, prepared.assembled)

    def run_encoder(self, predictor: Predictor, batch: Batch) -> NDArray[np.float32] | None:
        return predictor.embed_batch(batch, self.model) if len(batch) else None

    @ignore_float_errors
    def finalize(
        self, state: tuple[HashRange, AssembledShard], vectors: NDArray[np.float32] | None
    ) -> tuple[list[DataFile], SeriesCounters]:
        hash_range, assembled = state
        if vectors is None:
            return [], assembled.counters
        unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        is_finite = np.isfinite(unit_vectors).all(axis=1)
        embeddings = pa.FixedSizeListArray.from_arrays(unit_vectors.ravel(), unit_vectors.shape[1])
        model_names = pa.repeat(self.model.name, len(unit_vectors))
        rows = pa.table([*assembled.keys.columns, embeddings.cast(EMBEDDING_FIELD.type), model_names], self.schema)

        tables = {"embeddings": rows.filter(is_finite)}
        files = write_tables(self.writer, self.origin, create_attempt_name(hash_range), tables)
        skipped_counts = Counter({NOT_FINITE_REASON: int((~is_finite).sum())})
        counters = SeriesCounters(forecast_count=int(is_finite.sum()), skipped_counts=skipped_counts)
        return list(files.values()), assembled.counters + counters
