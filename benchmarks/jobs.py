"""End-to-end timings of jobs with Bolt-tiny, from the start of the process to its exit."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from deltalake import write_deltalake

from benchmarks.catalogs import write_catalog
from benchmarks.scripts import BOLT
from benchmarks.timing import measure_medians, measure_seconds, print_header, print_row
from chronos_dist.commands.demo import generate_sales

GIB = 2**30


@dataclass(frozen=True)
class ProcessMeasurement:
    seconds: float
    memory_gib: float  # the peak over all processes, with shared pages counted once
    driver_memory_gib: float
    output: str


def benchmark_jobs(directory: Path, round_count: int) -> None:
    print_header("work", "engine", "ours, s", "peer", "its s", "ratio")
    split_timers = {"ray": partial(time_script, "our_split")}
    for label, catalog_size, our_timers, peer in (
        ("100 series x 365 days through the CLI", (100, 365, 0), _make_timers("auto"), "predict_df"),
        ("the whole job, 100,000 series x 365 days", (100_000, 365), _make_timers("auto", "ray"), "map_groups_job"),
        ("rows to series, 100,000 x 500 days", (100_000, 500), split_timers, "map_groups"),
    ):
        _compare_with_peer(label, write_catalog(directory / peer, *catalog_size), our_timers, peer, round_count)


def benchmark_scale(directory: Path, round_count: int) -> None:
    """Runs each size once, between two timings of the model alone."""
    print_header("series x 365 days", "s", "series/s", "model alone", "share", "GiB in all", "driver GiB", "stages, s")
    for series_count in (100_000, 1_000_000):
        table = write_catalog(directory / str(series_count), series_count, 365)
        model_rate_before = _measure_model_throughput()
        run = measure_job(table, "engine.kind=ray")
        model_rate = (model_rate_before + _measure_model_throughput()) / 2
        job_rate = series_count / run.seconds
        print_row(
            f"{series_count:,}",
            run.seconds,
            job_rate,
            model_rate,
            f"{job_rate / model_rate:.0%}",
            run.memory_gib,
            run.driver_memory_gib,
            _parse_stage_times(run),
        )
        shutil.rmtree(table)


def benchmark_table_layouts(directory: Path, round_count: int) -> None:
    print_header("20,000 series", "s", "engine", "stages, s")
    for label, day_count, layout in (
        ("365 days, a file a day", 365, {}),
        ("one dominant store", 365, {"has_dominant_store": True}),
        ("3,650 small files", 365, {"files_per_day": 10}),
        ("one file", 365, {"files_per_day": 0}),
        ("five years, of which the model sees 512 days", 1826, {}),
    ):
        table = write_catalog(directory / "sales", 20_000, day_count, **layout)
        runs = [measure_job(table) for _ in range(round_count)]
        median_run = sorted(runs, key=lambda run: run.seconds)[round_count // 2]
        engine = re.findall(r"engine +(\w+)", median_run.output)[0]
        print_row(label, median_run.seconds, engine, _parse_stage_times(median_run))
        shutil.rmtree(table)


def benchmark_backtest(directory: Path, round_count: int) -> None:
    print_header("series x 600 days", "a forecast, s", "a 3-window backtest, s", "ratio")
    table = write_catalog(directory / "sales", 20_000, 600)
    timers = {
        "forecast": partial(time_job, table),
        "backtest": partial(time_job, table, f"backtest.models={BOLT}", command="backtest"),
    }
    times = measure_medians(timers, round_count)
    print_row("20,000", times["forecast"], times["backtest"], times["backtest"] / times["forecast"])


def benchmark_spark(directory: Path, round_count: int) -> None:
    """The peer forecasts one series at a time and is slow, so it runs only once."""
    print_header("100,000 series x 365 days", "s", "applyInPandas, s", "ratio")
    table = write_catalog(directory / "sales", 100_000, 365)
    timers = {
        "engine.kind: spark": partial(time_job, table, "engine.kind=spark"),
        "the DataFrame API": partial(time_script, "our_dataframe", table),
    }
    times = measure_medians(timers, round_count)
    peer_seconds = time_script("apply_in_pandas", table)
    for label, seconds in times.items():
        print_row(label, seconds, peer_seconds, peer_seconds / seconds)


def benchmark_totals(directory: Path, round_count: int) -> None:
    print_header("100,000 series x 365 days", "s", "with totals", "added")
    table = write_catalog(directory / "sales", 100_000, 365)
    _print_overhead(table, "totals={windows: [7, 28], levels: [store, item]}", round_count)


def benchmark_new_items(directory: Path, round_count: int) -> None:
    """A fifth of the series are launched within the table's dates, and 3% in its last eight weeks."""
    print_header("100,000 series x 365 days", "s", "with new items", "added")
    table = directory / "sales"
    write_deltalake(table, generate_sales(50, 2000, 365, date(2024, 12, 31)))
    _print_overhead(table, "new_items.match=dept", round_count)


def benchmark_embed(directory: Path, round_count: int) -> None:
    print_header("embed, series x 365 days", "engine", "ours, s", "peer", "its s", "ratio")
    for series_count, files_per_day, engines in ((100, 0, ["auto"]), (100_000, 1, ["auto", "ray"])):
        table = write_catalog(directory / str(series_count), series_count, 365, files_per_day)
        timers = _make_timers(*engines, command="embed")
        _compare_with_peer(f"{series_count:,}", table, timers, "upstream_embed", round_count)


def measure_job(table: Path, *settings: str, command: str = "forecast") -> ProcessMeasurement:
    layout = f"input={{path: {table}, keys: [store, item], time: date, target: units, gaps: zero}}"
    script = str(Path(__file__).parent.parent / f"jobs/{command}.py")
    return _measure_process([script, layout, f"model.name={BOLT}", f"output.path={_reset_output(table)}", *settings])


def time_job(table: Path, *settings: str, command: str = "forecast") -> float:
    return measure_job(table, *settings, command=command).seconds


def time_script(name: str, table: Path) -> float:
    """Returns the seconds that the script prints, or those of the entire process if it prints none."""
    run = _measure_process(["-m", "benchmarks.scripts", name, str(table), str(_reset_output(table))])
    printed_seconds = re.search(r"^seconds (.*)", run.output, re.MULTILINE)
    return float(printed_seconds[1]) if printed_seconds else run.seconds


def _make_timers(*engines: str, command: str = "forecast") -> dict[str, Callable[[Path], float]]:
    def time_on_engine(engine: str, table: Path) -> float:
        return time_job(table, f"engine.kind={engine}", command=command)

    return {engine: partial(time_on_engine, engine) for engine in engines}


def _compare_with_peer(
    label: str, table: Path, our_timers: dict[str, Callable[[Path], float]], peer: str, round_count: int
) -> None:
    timers = {**our_timers, peer: partial(time_script, peer)}
    times = measure_medians({name: partial(timer, table) for name, timer in timers.items()}, round_count)
    for engine in our_timers:
        print_row(label, engine, times[engine], peer, times[peer], times[peer] / times[engine])
    shutil.rmtree(table)


def _print_overhead(table: Path, setting: str, round_count: int) -> None:
    """Prints, for each engine, the time of a forecast without and with `setting`."""
    for engine in ("local", "ray", "spark"):
        time_baseline = partial(time_job, table, f"engine.kind={engine}")
        times = measure_medians({"without": time_baseline, "with": partial(time_baseline, setting)}, round_count)
        print_row(engine, times["without"], times["with"], f"{times['with'] / times['without'] - 1:+.0%}")


def _measure_model_throughput() -> float:
    from chronos_dist import Forecaster

    series = list(np.random.default_rng(0).poisson(3, (20_000, 365)).astype(float))
    return len(series) / measure_seconds(partial(Forecaster(BOLT).predict, series, 28))


def _parse_stage_times(run: ProcessMeasurement) -> str:
    return str(re.findall(r"seconds .*\((.*)\)", run.output)[0])


def _reset_output(table: Path) -> Path:
    """Deletes the output directory next to `table`, and returns its path."""
    output_directory = table.with_name("output")
    shutil.rmtree(output_directory, ignore_errors=True)
    return output_directory


def _measure_process(arguments: list[str]) -> ProcessMeasurement:
    peak_bytes = 0
    peak_driver_bytes = 0
    with tempfile.TemporaryFile("w+") as log:
        start_time = time.perf_counter()
        driver = psutil.Popen([sys.executable, *arguments], stdout=log, stderr=log)
        while driver.poll() is None:
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                driver.wait(2)
            with suppress(psutil.Error):
                sizes = [process.memory_full_info().pss for process in (driver, *driver.children(recursive=True))]
                peak_bytes = max(peak_bytes, sum(sizes))
                peak_driver_bytes = max(peak_driver_bytes, sizes[0])
        seconds = time.perf_counter() - start_time
        log.seek(0)
        output = log.read()
    if driver.returncode:
        raise RuntimeError(f"{arguments} failed:\n{output[-4000:]}")
    return ProcessMeasurement(seconds, peak_bytes / GIB, peak_driver_bytes / GIB, output)
