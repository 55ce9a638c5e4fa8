"""`Forecaster.predict_df`: the stages of a forecast job, on a data frame and in this process."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from chronos_dist.config import ForecastSpec, validate_settings
from chronos_dist.engines.local import LocalEngine
from chronos_dist.engines.pipeline import Pipeline
from chronos_dist.engines.protocol import EngineSettings
from chronos_dist.engines.timer import StageTimer
from chronos_dist.errors import InputError, get_first_line
from chronos_dist.inference.ensemble import Ensemble, EnsembleMember
from chronos_dist.inference.model_inputs import InputsByMember
from chronos_dist.inference.predictor import Predictor
from chronos_dist.inference.resolver import ModelResolver
from chronos_dist.inference.selection import select_ensemble
from chronos_dist.ingestion.file_staging import stage_inputs
from chronos_dist.ingestion.inputs import build_column_selection, validate_inputs
from chronos_dist.pipeline.frames import FrameTask
from chronos_dist.pipeline.stages import PreparedShard, read_shard, run_model
from chronos_dist.runs.column_names import resolve_frame_names
from chronos_dist.runs.plan import resolve_plan
from chronos_dist.runs.result_tables import require_forecast_series
from chronos_dist.series.layout import Layout
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.storage.location import Location
from chronos_dist.storage.sources.column_selection import ColumnSelection
from chronos_dist.storage.sources.parquet_source import open_parquet_files
from chronos_dist.storage.sources.snapshot import Snapshot
from chronos_dist.storage.staging import HashRange

log = logging.getLogger(__name__)


def forecast_frame(
    frame: Any, future: Any, settings: dict[str, Any], member: EnsembleMember, predictor: Predictor
) -> tuple[Any, Any]:
    """Returns the forecasts and the skipped series, sorted by key."""
    spec = validate_settings(ForecastSpec, settings)
    layout = spec.input
    models = select_ensemble(spec, Ensemble.from_member(member))
    output_names = resolve_frame_names(layout, "the frame's rename")
    selection = build_column_selection(layout)
    engine = LocalEngine(EngineSettings())
    timer = StageTimer()

    with tempfile.TemporaryDirectory() as directory_name:
        directory = Location.parse(directory_name)
        future_snapshot = None if future is None else _write_snapshot(future, "the future frame", selection, directory)
        inputs = validate_inputs(layout, _write_snapshot(frame, "the frame", selection, directory), future_snapshot)
        shuffle_input = partial(stage_inputs, inputs, engine, directory, timer)
        plan = resolve_plan(spec, inputs, shuffle_input, lambda _: models, ModelResolver(None), timer)
        plan.audit_input(timer)

        task = FrameTask.from_plan(plan, output_names, spec.quantiles)

        def prepare(hash_range: HashRange) -> Iterator[tuple[InputsByMember, PreparedShard]]:
            return task.prepare(read_shard(plan.source, hash_range))

        pipeline = Pipeline(prepare, lambda _: predictor, run_model, task.finalize)
        results = engine.run_pipeline(pipeline, plan.hash_ranges, "forecasting").results

    counters = sum((shard_counters for _, shard_counters in results), SeriesCounters())
    require_forecast_series(counters)
    for note in plan.window.origin.notes:
        log.warning(note)
    for reason, count in counters.skip_reasons.items():
        log.warning("skipped %s series: %s", f"{count:,}", reason)

    sort_keys = [(name, "ascending") for name in layout.keys]
    forecasts = pa.concat_tables(tables["forecasts"] for tables, _ in results).sort_by(sort_keys)
    skipped = pa.concat_tables(tables["skipped"] for tables, _ in results).sort_by(sort_keys)
    if isinstance(frame, pd.DataFrame):
        return _convert_to_pandas(forecasts, frame, layout), _convert_to_pandas(skipped, frame, layout)
    return forecasts, skipped


def _write_snapshot(frame: Any, name: str, selection: ColumnSelection, directory: Location) -> Snapshot:
    try:
        table, column_names = _convert_to_arrow(frame, selection)
    except (pa.ArrowException, TypeError, ValueError, KeyError) as error:
        raise InputError(
            f"cannot read {name} ({get_first_line(error)}). Give a pandas or Arrow table with one type in each column."
        ) from None
    file = directory / f"{name}.parquet"
    pq.write_table(table, file.path, compression="none", write_statistics=False)
    snapshot = open_parquet_files(file, [file], selection)
    # The other columns are listed so that an error message can suggest them.
    other_fields = [(column, pa.null()) for column in column_names if column not in table.column_names]
    reader = replace(snapshot.reader, schema=pa.schema([*snapshot.reader.schema, *other_fields]))
    return replace(snapshot, name=name, reader=reader)


def _convert_to_arrow(frame: Any, selection: ColumnSelection) -> tuple[pa.Table, list[str]]:
    """Returns the selected columns, and the names of all columns."""
    if not isinstance(frame, pd.DataFrame):
        table = pa.table(frame)
        return table.select(selection.select_columns(table.column_names)), table.column_names
    is_index_redundant = frame.index.names == [None] or not set(frame.index.names).isdisjoint(frame.columns)
    frame = frame.reset_index(drop=is_index_redundant)
    column_names = [str(column) for column in frame.columns]
    selected = frame.set_axis(column_names, axis=1)[selection.select_columns(column_names)]
    return pa.Table.from_pandas(selected, preserve_index=False), column_names


def _convert_to_pandas(table: pa.Table, input_frame: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Keys and times get the dtypes of the input, so that the result can be joined to it."""
    result = table.to_pandas(date_as_object=False, integer_object_nulls=True)
    for name in (*layout.keys, layout.time):
        if name not in input_frame.columns or name not in result.columns:
            continue
        dtype = input_frame[name].dtype
        if pd.api.types.is_datetime64_any_dtype(dtype):
            time_zone = getattr(dtype, "tz", None)
            if result[name].dt.tz:
                times = result[name].dt.tz_convert(time_zone)
            else:
                times = result[name].dt.tz_localize(time_zone, ambiguous=True, nonexistent="shift_forward")
            result[name] = times.astype(dtype)
        elif name != layout.time:
            result[name] = result[name].astype(dtype)
    return result
