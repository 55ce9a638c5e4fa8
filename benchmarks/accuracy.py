"""The tables of docs/accuracy.md, from the public datasets and their jobs in conf/public."""

import logging
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from deltalake import DeltaTable

from benchmarks.models import BOLT, CHRONOS_2
from benchmarks.precision import PUBLIC_JOBS_DIRECTORY, compute_wql
from benchmarks.timing import print_header, print_row
from chronos_dist import backtest, forecast
from chronos_dist.backtesting.scoring import REFERENCE
from chronos_dist.config import Job, load_job

# MASE and WQL of seasonal naive and of Bolt-tiny, from the Chronos authors' zero-shot results.
PUBLISHED_SCORES = {
    "m3_monthly": (1.1462, 0.14854, 0.8745, 0.09436),
    "m3_quarterly": (1.4253, 0.10125, 1.3646, 0.07875),
    "m3_yearly": (3.1717, 0.16653, 3.3686, 0.15158),
    "tourism_monthly": (1.6309, 0.10418, 1.7896, 0.10582),
    "car_parts": (1.2015, 1.59995, 0.8626, 1.00100),
    "nn5": (1.2917, 0.42462, 0.7228, 0.18169),
    "exchange_rate": (1.7402, 0.01298, 1.6857, 0.01148),
}
SEASONS = {"nn5": 1, "dominicks_oj": 1}  # overrides of the frequency's default
# Every model gets the same subset of the larger datasets, so that the comparison takes under an hour on two cores.
RETAIL_FILTERS = {
    "car_parts": None,
    "aus_retail": None,
    "m5_store": "item_id[-1] in ('0', '5')",
    "rossmann": "store % 4 = 0",
    "walmart_weekly": "store % 3 = 0",
    "dominicks_oj": None,
    "online_retail_transactions": "stock_code[5] in ('0', '5')",
}
# This covariate improved the scores of the three windows before the last.
RETAIL_OVERRIDES = {"walmart_weekly": {"input.known": ["is_holiday"]}}
STATISTICAL_MODELS = {"auto-ets": "auto-ets", "auto-theta": "auto-theta"}
OUR_MODELS = {"Bolt-tiny": BOLT, "Chronos-2": CHRONOS_2, "auto": "auto"}
UPSTREAM_MODELS = {"upstream Bolt-tiny": BOLT, "upstream Chronos-2": CHRONOS_2}
UPSTREAM_BATCH_SIZE = 32


def evaluate_against_published(data_directory: Path) -> None:
    print_header("set", "seasonal naive MASE", "seasonal naive WQL", "Bolt-tiny MASE", "Bolt-tiny WQL")
    for name, expected_scores in PUBLISHED_SCORES.items():
        with tempfile.TemporaryDirectory() as directory:
            settings = {"model": {"name": BOLT, "context": 2048}, "backtest": {"windows": 1, "models": [BOLT]}}
            scores = run_backtest(load_public_job(name, data_directory, directory, **settings))
        measured_scores = scores.loc[[REFERENCE, BOLT], ["mase", "wql"]].to_numpy().ravel()
        cells = [
            f"{measured:.5g} ({measured / expected - 1:+.2%})"
            for measured, expected in zip(measured_scores, expected_scores, strict=True)
        ]
        print_row(name, *cells)


def evaluate_calibration(data_directory: Path) -> None:
    print_header("set", "coverage", "calibrated", "by window", "WQL", "calibrated")
    breakdowns = {}
    for name in ("walmart_weekly", "aus_retail", "dominicks_oj", "rossmann", "m5_store"):
        models = [BOLT, {"name": BOLT, "calibrate": True}]
        with tempfile.TemporaryDirectory() as directory:
            settings = {"model.name": BOLT, "input.known": [], "backtest": {"windows": 4, "models": models}}
            scores = run_backtest(load_public_job(name, data_directory, directory, **settings))
            breakdowns[name] = read_table(directory, "breakdowns")
        uncalibrated = scores.loc[BOLT]
        calibrated = scores.loc[f"{BOLT} calibrated"]
        print_row(
            name,
            f"{uncalibrated.coverage.mean():.1%}",
            f"{calibrated.coverage.mean():.1%}",
            ", ".join(f"{coverage:.0%}" for coverage in calibrated.coverage),
            uncalibrated.wql.mean(),
            calibrated.wql.mean(),
        )
    rate_rows = breakdowns["m5_store"].query("dimension == 'rate'")
    biases = rate_rows.groupby(["segment", "model"]).bias.mean().unstack()
    print_header("M5, sales a day", "bias", "calibrated")
    for rate, model_biases in biases.iterrows():
        print_row(rate, f"{model_biases[BOLT]:+.1%}", f"{model_biases[f'{BOLT} calibrated']:+.1%}")


def evaluate_retail(data_directory: Path) -> None:
    """Scores each model on the last horizon. `auto` is fitted on the three horizons before it."""
    torch.set_num_threads(1)
    relative_scores = defaultdict(list)
    labels = [*STATISTICAL_MODELS, *UPSTREAM_MODELS, *OUR_MODELS]
    print_header("set", "series", "seasonal naive", *labels, "fitting auto")
    for name, row_filter in RETAIL_FILTERS.items():
        with tempfile.TemporaryDirectory() as directory:
            settings = {"input.where": row_filter, "backtest.windows": 1, **RETAIL_OVERRIDES.get(name, {})}
            job = load_public_job(name, data_directory, directory, **settings)
            reference = run_backtest(load_job(job, {"model.name": "naive", "input.known": []})).loc[REFERENCE]
            job = load_job(job, {"origin": reference.origin})
            start_time = time.process_time()
            backtest(job, **{"model.name": "auto", "backtest": {"models": ["auto"], "fit_windows": 2}})
            fit_seconds = time.process_time() - start_time
            results = {label: _run_forecast(job, model) for label, model in (STATISTICAL_MODELS | OUR_MODELS).items()}
            actuals = _read_actuals(job, results["auto"][0])
            results |= {label: _run_upstream(job, model, actuals) for label, model in UPSTREAM_MODELS.items()}
        cells = []
        for label in labels:
            deciles, seconds = results[label]
            score = compute_wql(deciles.loc[actuals.index].to_numpy(), actuals.to_numpy())
            relative_scores[label].append(score / reference.wql)
            cells.append(f"{score:.4f} ({seconds:.1f} s)")
        print_row(name, f"{reference.series:,}", f"{reference.wql:.4f}", *cells, f"{fit_seconds:.0f} s")
    geometric_means = [f"{np.exp(np.log(ratios).mean()):.3f}" for ratios in relative_scores.values()]
    print_row("geometric mean of ratios", "", "1", *geometric_means, "")


def load_public_job(name: str, data_directory: Path, output_directory: str, **settings: Any) -> Job:
    logging.disable(logging.WARNING)
    paths = {"input.path": data_directory / f"{name}.parquet", "output.path": output_directory}
    job = load_job(PUBLIC_JOBS_DIRECTORY / f"{name}.yaml", paths)
    origin = "per_series" if job.origin == "per_series" else "latest"
    return load_job(job, {"origin": origin, "engine.kind": "local", "backtest.season": SEASONS.get(name), **settings})


def run_backtest(job: Job) -> pd.DataFrame:
    """Returns the backtest's scores, indexed by model."""
    return pd.DataFrame(backtest(job).scores).set_index("model")


def read_table(output_directory: str, name: str) -> pd.DataFrame:
    return pa.table(DeltaTable(f"{output_directory}/{name}").scan()).to_pandas(date_as_object=False)


def _run_forecast(job: Job, model: str) -> tuple[pd.DataFrame, float]:
    """Returns the deciles, indexed by keys and period, and the CPU seconds of the entire job."""
    assert job.output
    overrides: dict[str, Any] = {"model.name": model}
    if model not in (CHRONOS_2, "auto"):
        overrides["input.known"] = []
    start_time = time.process_time()
    forecast(job, **overrides)
    seconds = time.process_time() - start_time
    forecasts = read_table(job.output.path, "forecasts").set_index([*job.input.keys, "ds"])
    return forecasts.filter(regex=r"^p\d0$"), seconds


def _read_grid(job: Job) -> pd.DataFrame:
    """Returns the target as [series, period], with the preprocessing that upstream leaves to its user."""
    keys = list(job.input.keys)
    frame = pd.read_parquet(job.input.path, columns=[*keys, "ds", "y"])
    grid = frame.groupby([*keys, pd.to_datetime(frame.ds).dt.floor("D")]).y.sum(min_count=1).unstack()
    if job.input.gaps == "zero":
        grid = grid.reindex(columns=pd.date_range(grid.columns[0], grid.columns[-1], name="ds"))
        return grid.fillna(0).where(grid.ffill(axis=1).notna())
    return grid


def _read_actuals(job: Job, forecasts: pd.DataFrame) -> pd.Series:
    return _read_grid(job).stack().reindex(forecasts.index).dropna().sort_index()


def _run_upstream(job: Job, model: str, actuals: pd.Series) -> tuple[pd.DataFrame, float]:
    """Returns upstream's deciles and CPU seconds, with our context of 512 and small batches, which are faster."""
    from chronos import BaseChronosPipeline

    grid = _read_grid(job).loc[actuals.index.droplevel("ds").unique()]
    history = grid.loc[:, : str(job.origin)].iloc[:, -512:]
    future_periods = grid.columns[grid.columns > str(job.origin)]
    series = [torch.tensor(values[np.isfinite(values).argmax() :]).float() for values in history.to_numpy(dtype=float)]
    start_time = time.process_time()
    pipeline = BaseChronosPipeline.from_pretrained(model)
    batch_quantiles = [
        pipeline.predict_quantiles(series[start : start + UPSTREAM_BATCH_SIZE], job.horizon)[0]
        for start in range(0, len(series), UPSTREAM_BATCH_SIZE)
    ]
    seconds = time.process_time() - start_time
    index = pd.DataFrame(0, grid.index, future_periods[: job.horizon]).stack().index
    deciles = np.concatenate([quantiles.reshape(-1, 9) for batch in batch_quantiles for quantiles in batch])
    return pd.DataFrame(deciles, index), seconds
