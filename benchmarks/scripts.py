"""Typical hand-written pipelines, and our rows-to-series stage: `python -m benchmarks.scripts NAME IN OUT`."""

import os
import sys
import time
from functools import cache, partial
from typing import Any

import numpy as np

KEYS = ["store", "item"]
BOLT = "amazon/chronos-bolt-tiny"
HORIZON = 28
LEVELS = [level / 10 for level in range(1, 10)]


def run_upstream_predict_df(source: str, output: str) -> None:
    from chronos import BaseChronosPipeline
    from deltalake import DeltaTable, write_deltalake

    frame = DeltaTable(source).to_pandas()
    frame = frame.assign(id=frame.pop("store").astype(str) + frame.pop("item"), date=frame.date.astype("datetime64[s]"))
    column_names = {"id_column": "id", "timestamp_column": "date", "target": "units"}
    pipeline = BaseChronosPipeline.from_pretrained(BOLT)
    write_deltalake(output, pipeline.predict_df(frame, **column_names, prediction_length=HORIZON))


def run_upstream_embed(source: str, output: str) -> None:
    """Assumes that every series has a row for every day, so it does not handle gaps."""
    import duckdb
    import pyarrow as pa
    import torch
    from chronos import BaseChronosPipeline
    from deltalake import DeltaTable, write_deltalake

    rows = duckdb.from_arrow(DeltaTable(source).to_pyarrow_dataset())
    series = rows.aggregate("store, item, list(units::float order by date) as history").to_arrow_table()
    histories = torch.tensor(series["history"].combine_chunks().flatten().to_numpy()).view(len(series), -1)
    has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16")
    pipeline = BaseChronosPipeline.from_pretrained(BOLT, dtype=torch.bfloat16 if has_bfloat16 else torch.float32)
    vectors = torch.cat([pipeline.embed(batch)[0].float().mean(1) for batch in histories.split(128)]).numpy()
    embeddings = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]).cast(pa.list_(pa.float32()))
    write_deltalake(output, series.select(KEYS).append_column("embedding", embeddings))


def _group_to_series(group: dict[str, Any]) -> dict[str, Any]:
    history = group["units"][np.argsort(group["date"])][-512:].astype(np.float32)
    return {**{key: group[key][:1] for key in KEYS}, "history": history[None]}


class _UpstreamActor:
    def __init__(self) -> None:
        import torch
        from chronos import BaseChronosPipeline

        has_bfloat16 = torch.cpu.get_capabilities().get("avx512_bf16")
        self._pipeline = BaseChronosPipeline.from_pretrained(
            BOLT, dtype=torch.bfloat16 if has_bfloat16 else torch.float32
        )

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        import torch

        quantiles, _ = self._pipeline.predict_quantiles(torch.tensor(np.stack(batch["history"])), HORIZON, LEVELS)
        columns = {f"p{level * 100:.0f}": quantiles[..., index].numpy().ravel() for index, level in enumerate(LEVELS)}
        steps = np.tile(np.arange(1, HORIZON + 1), len(quantiles))
        return {**{key: batch[key].repeat(HORIZON) for key in KEYS}, "step": steps, **columns}


def run_map_groups(source: str, output: str, with_forecast: bool = False) -> None:
    import ray.data

    from chronos_dist.engines.ray_cluster import connect_to_ray

    with connect_to_ray():
        start_time = time.perf_counter()
        series = (
            ray.data.read_delta(source).groupby(KEYS).map_groups(_group_to_series, batch_format="numpy").materialize()
        )
        if with_forecast:
            pool = ray.data.ActorPoolStrategy(size=int(ray.cluster_resources()["CPU"]))
            forecasts = series.map_batches(_UpstreamActor, batch_size=128, compute=pool, num_cpus=1).materialize()
            forecasts.write_delta(output)
        else:
            print("seconds", time.perf_counter() - start_time)


def _count_assembled(window: Any, shard: Any) -> int:
    from chronos_dist.series.preprocessing.assemble import assemble_shard

    return len(assemble_shard(shard, window).batch)


def run_our_split(source: str, output: str) -> None:
    from chronos_dist.config import load_job
    from chronos_dist.engines.selection import EngineSelector
    from chronos_dist.engines.timer import StageTimer
    from chronos_dist.inference.resolver import ModelResolver
    from chronos_dist.inference.selection import ModelSelection
    from chronos_dist.ingestion.file_staging import stage_inputs
    from chronos_dist.ingestion.inputs import open_inputs
    from chronos_dist.runs.plan import resolve_plan
    from chronos_dist.storage.location import Location

    job = load_job({"input": {"path": source, "keys": KEYS, "time": "date", "target": "units", "gaps": "zero"}}, {})
    with EngineSelector(job.engine) as engines:
        engine = engines.select_engine(is_large_workload=True)
        staging_directory = Location.parse(output)
        timer = StageTimer()
        inputs = open_inputs(job.input, staging_directory)
        shuffle_input = partial(stage_inputs, inputs, engine, staging_directory, timer)
        plan = resolve_plan(job, inputs, shuffle_input, lambda _: ModelSelection(512), ModelResolver(None), timer)
        plan.shuffled.map_shards(partial(_count_assembled, plan.window), plan.shard_count, "assembling")
        print("seconds", timer.get_durations()["total"])


def _run_on_spark(forecast: Any, source: str, output: str) -> None:
    """The generated table has no deleted rows, so its files can be read without delta-spark."""
    from chronos_dist.engines.spark import open_spark_session

    os.environ["PYSPARK_SUBMIT_ARGS"] = "--driver-memory 4g pyspark-shell"
    with open_spark_session() as session:
        forecast(session.read.parquet(source)).write.parquet(output)


def _forecast_with_dataframe_api(sales: Any) -> Any:
    from chronos_dist.spark import forecast

    return forecast(sales, keys=KEYS, time="date", target="units", gaps="zero", horizon=HORIZON, model=BOLT)


def _forecast_with_apply_in_pandas(sales: Any) -> Any:
    from benchmarks.scripts import forecast_one_series  # pickled by reference, so a worker caches its model

    quantile_fields = ", ".join(f"p{level * 100:.0f} float" for level in LEVELS)
    return sales.groupBy(KEYS).applyInPandas(
        forecast_one_series, f"store int, item string, step long, {quantile_fields}"
    )


def forecast_one_series(rows: Any) -> Any:
    import pandas as pd

    return pd.DataFrame(_get_cached_actor()(_group_to_series({name: rows[name].to_numpy() for name in rows})))


_get_cached_actor = cache(_UpstreamActor)
SCRIPTS = {
    "our_dataframe": partial(_run_on_spark, _forecast_with_dataframe_api),
    "apply_in_pandas": partial(_run_on_spark, _forecast_with_apply_in_pandas),
    "predict_df": run_upstream_predict_df,
    "upstream_embed": run_upstream_embed,
    "map_groups": run_map_groups,
    "map_groups_job": partial(run_map_groups, with_forecast=True),
    "our_split": run_our_split,
}

if __name__ == "__main__":
    SCRIPTS[sys.argv[1]](*sys.argv[2:])
