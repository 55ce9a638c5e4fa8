"""Input tables, jobs and output readers that many tests share."""

import html
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from chronos_dist.config import load_job
from chronos_dist.engines.local import LocalEngine
from chronos_dist.engines.timer import StageTimer
from chronos_dist.inference.resolver import ModelResolver
from chronos_dist.inference.selection import ModelSelection
from chronos_dist.ingestion.file_staging import stage_inputs
from chronos_dist.ingestion.inputs import open_inputs
from chronos_dist.runs.plan import resolve_plan
from chronos_dist.series.preprocessing.assemble import assemble_shard
from chronos_dist.storage.location import Location
from chronos_dist.storage.staging import HashRange

ROOT = Path(__file__).parent.parent
BOLT = "amazon/chronos-bolt-tiny"
CHRONOS_2 = "amazon/chronos-2"
COLUMNS = {"keys": ["item"], "time": "date", "target": "units"}
LAST_DAY = pd.Timestamp("2024-03-31")
LEVELS = [f"p{level}" for level in range(10, 100, 10)]
TINY_T5_TRAINING = {
    "name": "shop",
    "steps": 120,
    "learning_rate": 0.01,
    "scratch": {"width": 32, "hidden": 64, "heads": 2, "layers": 1, "head_width": 16, "tokens": 256},
}


def require_shared_path(name):
    """Returns the path of `name` in the `shared` directory next to the checkout, or skips the test."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"{path} does not exist")
    return path


def make_sales(item_count=3, periods=60, end="2024-03-31", freq="D", seed=0, rate=8.0):
    """Returns Poisson counts in long format, for the items i0, i1 and so on."""
    dates = pd.date_range(end=end, periods=periods, freq=freq)
    units = np.random.default_rng(seed).poisson(rate, item_count * periods).astype(float)
    names = np.repeat([f"i{index}" for index in range(item_count)], periods)
    return pd.DataFrame({"item": names, "date": dates[np.tile(np.arange(periods), item_count)], "units": units})


def make_launch_catalog():
    """Returns two departments, each with one established item and 20 launches, the latest 76 days old.

    Toys start at 30 units a day and decay. Tools sell a constant 3 units a day.
    """
    rng = np.random.default_rng(0)
    ages = {"-old": 330} | {index: 266 - 10 * index for index in range(20)}
    frames = []
    for dept, initial_rate, decay_days in (("toys", 30, 60), ("tools", 3, np.inf)):
        for suffix, age in ages.items():
            units = rng.poisson(initial_rate * np.exp(-np.arange(age) / decay_days)).astype(float)
            units[0] = max(units[0], 1)
            dates = pd.date_range(end=LAST_DAY, periods=age)
            frames.append(pd.DataFrame({"item": f"{dept}{suffix}", "dept": dept, "date": dates, "units": units}))
    return pd.concat(frames, ignore_index=True)


def make_ragged_series(lengths=(512, 300, 77, 33, 16), seed=0):
    """Returns seasonal series of different lengths and scales, with missing values."""
    rng = np.random.default_rng(seed)
    series = []
    for length in lengths:
        values = 10 ** rng.uniform(-1, 3) * (3 + np.sin(np.arange(length) * 0.9) + 0.4 * rng.normal(size=length))
        values[1:-1][rng.random(length - 2) < 0.1] = np.nan
        values[length // 3 : length // 2] = np.nan
        series.append(values.astype(np.float32).astype(np.float64))
    return series


def write_parquet(table, path):
    if isinstance(table, pd.DataFrame):
        table = pa.Table.from_pandas(table, preserve_index=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)
    return path


def make_job(directory, table=None, **input_settings):
    """Returns a job that reads `directory`/sales.parquet, and writes `table` to that file unless it is None."""
    path = directory / "sales.parquet"
    if table is not None:
        write_parquet(table, path)
    return {
        "input": {"path": str(path), **COLUMNS, **input_settings},
        "horizon": 7,
        "model": {"name": BOLT, "precision": "float32"},
        "output": {"path": str(directory / "out")},
    }


def load_public_job(name, directory, **settings):
    """Returns the job conf/public/`name`.yaml with Bolt-tiny as its model, and its output under `directory`."""
    overrides = {
        "input.path": require_shared_path(f"data/{name}.parquet"),
        "output.path": directory / "out",
        "model.name": BOLT,
    }
    return load_job(ROOT / "conf/public" / f"{name}.yaml", overrides | settings)


def read_output_table(output, name="forecasts"):
    """Returns an output table, sorted by the columns up to `step`, or else by the first column.

    `output` is an output path or a job dictionary.
    """
    if isinstance(output, dict):
        output = output["output"]["path"]
    frame = pa.table(DeltaTable(f"{output}/{name}").scan()).to_pandas()
    columns = list(frame.columns)
    sort_column_count = columns.index("step") + 1 if "step" in columns else 1
    return frame.sort_values(columns[:sort_column_count], ignore_index=True)


def join_forecasts_with_actuals(job):
    actuals = pd.read_parquet(job.input.path, columns=[*job.input.keys, "ds", "y"])
    return read_output_table(job.output.path).merge(actuals, on=[*job.input.keys, "ds"])


def parse_report_table(page, section_id):
    """Returns the table in a section of report.html as a DataFrame of strings."""
    section = re.search(rf'<section id="{section_id}">(.*?)</section>', page, re.DOTALL)[1]
    rows = []
    for row in re.findall(r"<tr>(.*?)</tr>", section, re.DOTALL):
        rows.append([html.unescape(cell) for cell in re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row, re.DOTALL)])
    return pd.DataFrame(rows[1:], columns=rows[0])


def run_cli(*arguments, **options):
    command = [str(Path(sys.executable).parent / "chronos-dist"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, check=False, **options)


def compute_wql(quantiles, actual):
    """Returns the weighted quantile loss. The last axis of `quantiles` holds the nine deciles."""
    levels = np.arange(1, 10) / 10
    errors = np.asarray(actual, dtype=float)[..., None] - np.asarray(quantiles)
    return 2 * np.nansum(np.maximum(levels * errors, (levels - 1) * errors)) / 9 / np.nansum(np.abs(actual))


def assert_count_forecasts_match(actual, expected):
    """Asserts that two forecasts of counts differ only by float32 error, which rarely changes a rounded quantile."""
    assert len(actual) == len(expected) > 0
    np.testing.assert_allclose(actual["mean"], expected["mean"], rtol=1e-3, atol=1e-4, equal_nan=False)
    differences = np.abs(actual[LEVELS].to_numpy() - expected[LEVELS].to_numpy())
    assert np.isin(differences, [0, 1]).all()
    assert (differences == 0).mean() > 0.999


@dataclass
class ModelInputsByKey:
    """The preprocessed input of a model. The dictionaries are indexed by series key."""

    history: dict
    past: dict
    future: dict
    skipped: dict
    origin: str
    freq: str
    notes: str
    forecast_times: list
    assembled_shard: object


def prepare_model_inputs(source, origin="latest", horizon=7, context=512, future=None, **input_settings):
    """Reads and preprocesses `source`, a path or a table, as a forecast job does."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        path = source if isinstance(source, Path) else write_parquet(source, directory / "sales.parquet")
        input_settings = {"path": path, **COLUMNS, **input_settings}
        if future is not None:
            input_settings["future"] = write_parquet(future, directory / "plan.parquet")
        job = load_job({"input": input_settings, "origin": origin, "horizon": horizon}, {})
        staging_directory = Location.parse(directory_name) / "staging"
        engine = LocalEngine(job.engine)
        timer = StageTimer()
        inputs = open_inputs(job.input, staging_directory)
        shuffle_input = partial(stage_inputs, inputs, engine, staging_directory, timer)
        plan = resolve_plan(job, inputs, shuffle_input, lambda _: ModelSelection(context), ModelResolver(None), timer)
        plan.audit_input(timer)
        shard = assemble_shard(plan.source.read_shard(HashRange(0, 1)), plan.window)
    batch = shard.batch
    calendar = plan.window.calendar
    origin = plan.window.origin
    keys = _list_keys(shard.keys)
    histories = [row[-length:] for row, length in zip(batch.past[:, 0], batch.compute_lengths(), strict=True)]
    return ModelInputsByKey(
        history=dict(zip(keys, histories, strict=True)),
        past=dict(zip(keys, batch.past, strict=True)),
        future={} if batch.future is None else dict(zip(keys, batch.future, strict=True)),
        skipped=dict(zip(_list_keys(shard.skipped_keys), shard.skip_reasons, strict=True)),
        origin=str(plan.origin),
        freq=calendar.alias,
        notes="\n".join(origin.notes),
        forecast_times=[str(calendar.to_time(origin.period + step)) for step in range(1, horizon + 1)],
        assembled_shard=shard,
    )


def _list_keys(table):
    """Returns each row as a tuple, or as a scalar if `table` has one column."""
    return [key if len(key) > 1 else key[0] for key in zip(*table.to_pydict().values(), strict=True)]
