"""`demo`: a generated catalog, a job file for it, and its forecast."""

from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml
from deltalake import write_deltalake

from chronos_dist.commands.backtest import backtest
from chronos_dist.commands.forecast import forecast
from chronos_dist.commands.score import score
from chronos_dist.errors import InputError
from chronos_dist.runs.summary import RunSummary
from chronos_dist.storage.location import Location
from chronos_dist.storage.sources.delta_source import get_delta_uri

JOB_FILE_NAME = "demo.yaml"
JOB_FILE_HEADER = "# Written by `chronos-dist demo`, which replaces this file and the table `sales` beside it.\n"
DEPARTMENTS = ["bakery", "dairy", "drinks", "household"]
WEEKDAY_FACTORS = np.array([0.8, 0.75, 0.85, 0.95, 1.2, 1.5, 0.95])
BEST_SELLER_QUERY = """
    select store, item, date, round(mean, 1) as mean, p10, p50, p90 from latest_forecasts
    join (select store, item from latest_forecasts group by all order by sum(mean) desc limit 1) using (store, item)
    order by date limit 7
"""


def generate_sales(store_count: int, item_count: int, day_count: int, last_day: date, seed: int = 0) -> pa.Table:
    """Returns daily units with weekly and yearly seasonality and some launches. Days without sales have no row."""
    rng = np.random.default_rng(seed)
    dates = np.datetime64(last_day) - np.arange(day_count)[::-1].astype("timedelta64[D]")
    epoch_days = dates.astype(np.int64)
    item_shape = (1, item_count, 1)  # the arrays broadcast to [store, item, day]
    levels = rng.lognormal(0.3, 1.2, item_shape) * rng.uniform(0.6, 1.6, (store_count, 1, 1))
    yearly_factors = 1 + 0.25 * np.sin(2 * np.pi * (epoch_days / 365.25 + rng.random(item_shape)))
    weekday_factors = WEEKDAY_FACTORS[(epoch_days + 3) % 7]  # 1970-01-01 was a Thursday
    launch_indices = np.where(rng.random(item_shape) < 0.2, rng.integers(0, day_count, item_shape), 0)
    is_launched = np.arange(day_count) >= launch_indices
    units = rng.poisson(levels * yearly_factors * weekday_factors * is_launched)
    store_indices, item_indices, day_indices = np.nonzero(units)
    return pa.table(
        {
            "store": pa.array([f"S{index + 1:02}" for index in range(store_count)]).take(store_indices),
            "item": pa.array([f"{index + 1:05}" for index in range(item_count)]).take(item_indices),
            "dept": pa.array(DEPARTMENTS).take(item_indices % len(DEPARTMENTS)),
            "date": dates[day_indices],
            "units": units[store_indices, item_indices, day_indices],
        }
    )


def _check_demo_directory(directory: Path) -> None:
    """Raises if the demo would overwrite files that an earlier demo did not write."""
    job_file = directory / JOB_FILE_NAME
    if job_file.is_file() and job_file.read_bytes().startswith(JOB_FILE_HEADER.encode()):
        return
    if directory.is_file() or any((directory / name).exists() for name in (JOB_FILE_NAME, "sales", "output")):
        raise InputError(f"{directory} contains files that the demo would replace. Pass an empty directory.")


def write_demo_files(directory: Path) -> Path:
    """Writes the sales table and the job file, and returns the job file's path."""
    directory = directory.expanduser().resolve()
    _check_demo_directory(directory)
    sales = Location.parse(str(directory / "sales"))
    uri = get_delta_uri(sales)
    job = {
        "input": {
            "path": str(sales),
            "keys": ["store", "item"],
            "time": "date",
            "target": "units",
            "gaps": "zero",
            "static": ["dept"],
        },
        "horizon": 28,
        "model": {"name": "amazon/chronos-bolt-tiny"},
        "output": {"path": str(directory / "output")},
    }
    (sales.parent / JOB_FILE_NAME).write((JOB_FILE_HEADER + yaml.safe_dump(job, sort_keys=False)).encode())
    write_deltalake(uri, generate_sales(5, 100, 540, date.today() - timedelta(days=1)), mode="overwrite")
    return directory / JOB_FILE_NAME


def run_demo_jobs(job_file: Path) -> Iterator[RunSummary]:
    """Yields the summaries of a backtest, of scoring last week's forecast, and of today's forecast."""
    backtest_summary = backtest(job_file)
    yield backtest_summary
    forecast(job_file, origin=backtest_summary.origin - timedelta(days=7))
    yield score(job_file)
    yield forecast(job_file)
