"""The accuracy of the methods for new items on real launches, and ablations of LaT-PFN's examples."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.accuracy import load_public_job
from benchmarks.models import CHRONOS_2
from benchmarks.precision import PUBLIC_JOBS_DIRECTORY
from benchmarks.timing import print_header, print_row
from chronos_dist import backtest, train
from chronos_dist.config import Job, load_job
from chronos_dist.models.families.lat_pfn import LatPfn
from chronos_dist.new_items.library import AnalogLibrary

VALIDATION_END = "2013-09-10"  # M5's launches up to this date were used to select the methods, and are not in the table
VALIDATION_ORIGINS = ("2012-06-01", "2013-01-01", VALIDATION_END)
DATASET_SETTINGS = {"m5_store": {}, "online_retail_transactions": {}, "walmart_weekly": {"new_items.match": "dept"}}


def evaluate_launches(data_directory: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        train_settings = load_job(PUBLIC_JOBS_DIRECTORY.parent / "lat_pfn/small.yaml", {}).train
        print(
            train(load_public_job("m5_store", data_directory, directory, origin=VALIDATION_END, train=train_settings))
        )
        (checkpoint,) = Path(directory).glob("models/files/*")
        compare_methods(data_directory, checkpoint)
    evaluate_validation_origins(data_directory)


def evaluate_validation_origins(data_directory: Path) -> None:
    """At an age of 3 days neither method uses the job's model, so `naive` suffices."""
    methods = ("own-level", "analogs")
    print_header("m5_store after 3 days, the latest 250 launches by", *methods)
    settings = {"model.name": "naive", "new_items.method": "auto", "backtest": {"windows": 1, "launches": 250}}
    for origin in VALIDATION_ORIGINS:
        with tempfile.TemporaryDirectory() as directory:
            job = load_public_job("m5_store", data_directory, directory, origin=origin, **settings)
            scores = pd.DataFrame(backtest(job).launch_scores).query("age == 3")
            print_row(origin, *(_format_cells(scores, method, [3])[0] for method in methods))


def compare_methods(data_directory: Path, checkpoint: Path) -> None:
    settings = {
        "model.name": CHRONOS_2,
        "new_items.model": checkpoint,
        "backtest.windows": 1,
        "backtest.models": [{"name": CHRONOS_2, "context": 32}],  # no scored launch has a longer history
    }
    for name, dataset_settings in DATASET_SETTINGS.items():
        with tempfile.TemporaryDirectory() as directory:
            job = load_public_job(name, data_directory, directory, **settings, **dataset_settings)
            scores = _score_launches(job, checkpoint)
            ages = sorted(set(scores.age))
            print_header(f"{name}, {scores.series.max()} launches", *(f"after {age}" for age in ages))
            for method in scores.method.unique():
                print_row(method, *_format_cells(scores, method, ages))
            if name == "m5_store":
                _run_ablations(job, checkpoint, ages)


def _run_ablations(job: Job, checkpoint: Path, ages: list[int]) -> None:
    """The last two ablations keep each episode's scale, so they affect only the network."""
    original_select = AnalogLibrary.select_analogs
    original_forward = LatPfn.forward

    def select_shuffled(library, new_series, *arguments):
        matches = original_select(library, new_series, *arguments)
        return matches.take(np.random.default_rng(0).permutation(len(new_series)))

    def patch_example_futures(transform):
        def forward(network, scaled, features, example_count):
            scaled = scaled.clone()
            futures = np.s_[:, :example_count, network.context_length :]
            scaled[futures] = transform(scaled[futures])
            return original_forward(network, scaled, features, example_count)

        return patch.object(LatPfn, "forward", forward)

    ablations = {
        "with another launch's examples": patch.object(AnalogLibrary, original_select.__name__, select_shuffled),
        "with its examples' futures reversed": patch_example_futures(lambda future: future.flip(-1)),
        "with its examples' futures masked": patch_example_futures(lambda future: future * np.nan),
    }
    for label, ablation in ablations.items():
        with ablation:
            scores = _score_launches(job, checkpoint)
        print_row(f"LaT-PFN {label}", *_format_cells(scores, "LaT-PFN", ages))


def _score_launches(job: Job, checkpoint: Path) -> pd.DataFrame:
    scores = pd.DataFrame(backtest(job).launch_scores)
    return scores.assign(method=scores.method.str.replace(str(checkpoint), "LaT-PFN"))


def _format_cells(scores: pd.DataFrame, method: str, ages: list[int]) -> list[str]:
    method_scores = scores[scores.method == method]
    cells_by_age = {score.age: f"{score.wql:.3f} ({1 + score.bias:.2f})" for score in method_scores.itertuples()}
    return [cells_by_age.get(age, "") for age in ages]
