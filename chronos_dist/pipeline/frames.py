"""The pipeline of the data frame APIs, which returns the tables `forecasts` and `skipped` instead of writing them."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from chronos_dist.inference.model_inputs import InputsByMember
from chronos_dist.pipeline.stages import PreparedShard, ShardOutputs, StageConfig, postprocess_forecast, prepare_batch
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.result_tables import ResultTables
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.series.shuffle.fragments import Shard


@dataclass(frozen=True)
class FrameTask:
    config: StageConfig
    tables: ResultTables

    @classmethod
    def from_plan[Source](
        cls, plan: RunPlan[Source], output_names: dict[str, str], levels: tuple[float, ...]
    ) -> FrameTask:
        config = StageConfig(plan.window, plan.build_request(levels), plan.models.ensembles)
        return cls(config, ResultTables.from_plan(plan, output_names, levels))

    def prepare(self, shard: Shard) -> Iterator[tuple[InputsByMember, PreparedShard]]:
        yield prepare_batch(shard, self.config)

    def finalize(self, prepared: PreparedShard, outputs: ShardOutputs) -> tuple[dict[str, pa.Table], SeriesCounters]:
        prediction = postprocess_forecast(prepared, outputs, self.config).predictions[0]
        return self.tables.build_tables(prepared.assembled, prediction)
