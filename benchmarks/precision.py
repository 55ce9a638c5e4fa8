"""Validates `precision: auto`: WQL in each precision relative to float32, on each public dataset's last horizon."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.models import BOLT, CHRONOS_2
from benchmarks.timing import print_header, print_row
from chronos_dist import Forecaster
from chronos_dist.config import load_job

PUBLIC_JOBS_DIRECTORY = Path(__file__).parent.parent / "conf/public"


def evaluate_precisions(data_directory: Path) -> None:
    logging.disable(logging.WARNING)
    print_header("model", "set", "float32 WQL", "bfloat16", "int8")
    for model_name in (BOLT, CHRONOS_2):
        models = [Forecaster(model_name, precision=precision) for precision in ("float32", "bfloat16", "int8")]
        for job_file in sorted(PUBLIC_JOBS_DIRECTORY.glob("*.yaml")):
            histories, actuals = _split_last_horizon(job_file, data_directory)
            scores = [compute_wql(model.predict(histories, actuals.shape[1]).quantiles, actuals) for model in models]
            changes = [f"{score / scores[0] - 1:+.2%}" for score in scores[1:]]
            print_row(model_name, job_file.stem, f"{scores[0]:.5f}", *changes)


def _split_last_horizon(job_file: Path, data_directory: Path) -> tuple[list[np.ndarray], np.ndarray]:
    """Returns the histories, and the actuals of the last horizon as [series, step]."""
    job = load_job(job_file, {})
    keys = list(job.input.keys)
    frame = pd.read_parquet(data_directory / f"{job_file.stem}.parquet", columns=[*keys, "ds", "y"])
    if job.input.aggregate:
        daily_sums = frame.groupby([*keys, frame.ds.dt.floor("D")]).y.sum().unstack(fill_value=0)
        frame = daily_sums.stack().reset_index(name="y")
    series = [rows.to_numpy(dtype=float) for _, rows in frame.sort_values("ds").groupby(keys).y]
    series = [values for values in series if np.isfinite(values[: -job.horizon]).any()]
    return [values[: -job.horizon] for values in series], np.stack([values[-job.horizon :] for values in series])


def compute_wql(deciles: np.ndarray, actuals: np.ndarray) -> float:
    errors = actuals[..., None] - deciles
    levels = np.arange(1, 10) / 10
    return float(2 * np.nansum(np.maximum(levels * errors, (levels - 1) * errors)) / 9 / np.nansum(np.abs(actuals)))
