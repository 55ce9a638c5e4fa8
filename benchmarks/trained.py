"""The accuracy of fine-tuned and pretrained models on the public datasets."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy import RETAIL_FILTERS, load_public_job, run_backtest
from benchmarks.models import BOLT, CHRONOS_2
from benchmarks.timing import print_header, print_row
from chronos_dist import train
from chronos_dist.backtesting.scoring import REFERENCE
from chronos_dist.commands.synth import write_synthetic_corpus
from chronos_dist.config import load_job

SMALL_T5 = {"width": 96, "hidden": 256, "heads": 4, "head_width": 24, "layers": 2, "tokens": 1024}
QUARTERLY_OVERRIDES = {"input.freq": "QS", "input.aggregate": "sum"}
# The dataset, its weight, whether TSMixup applies, and overrides of its job.
CORPORA = [
    ("tourism_monthly", 2, True, {}),
    ("aus_retail", 1, True, {}),
    ("walmart_weekly", 1, True, {}),
    ("tourism_monthly", 1, False, QUARTERLY_OVERRIDES),
    ("aus_retail", 1, False, QUARTERLY_OVERRIDES),
    ("m5_store", 2, False, {"input.where": RETAIL_FILTERS["m5_store"]}),
]


def evaluate_tuned_bolt(data_directory: Path) -> None:
    _compare_with_tuned(data_directory, [(name, BOLT, {"input.known": []}) for name in RETAIL_FILTERS])


def evaluate_tuned_other_families(data_directory: Path) -> None:
    """`t5-nano` is expected in the directory `models`, next to `data_directory`."""
    t5_nano = str(data_directory.parent / "models/t5-nano")
    cases = [
        ("rossmann", t5_nano, {"input.known": [], "input.where": RETAIL_FILTERS["rossmann"]}),
        ("dominicks_oj", CHRONOS_2, {"train": {"steps": 300, "batch_size": 8}}),
    ]
    _compare_with_tuned(data_directory, cases)


def evaluate_pretraining(data_directory: Path) -> None:
    with tempfile.TemporaryDirectory() as directory:
        corpora = []
        for name, weight, mixup, overrides in CORPORA:
            job = load_public_job(name, data_directory, directory, **overrides)
            corpora.append({"input": job.input, "weight": weight, "mixup": mixup, "per_series": job.origin != "latest"})
        layout = {"keys": "series", "time": "date", "target": "value", "signed": True}
        schedule = {"steps": 16_000, "learning_rate": 3e-3, "warmup": 200, "validate_every": 16_000}
        summary = train(
            input={"path": str(write_synthetic_corpus(f"{directory}/synthetic", 2000)), **layout},
            horizon=18,
            model={"context": 72},
            train={"name": "small", "scratch": SMALL_T5, "corpora": corpora, **schedule},
            output={"path": directory},
        )
        print(summary)
        print_header("set", "WQL", "of seasonal naive's")
        (checkpoint,) = Path(directory).glob("models/files/*")
        ratios = []
        for name in ("m3_monthly", "m3_quarterly", "car_parts"):
            settings = {"model.name": checkpoint, "backtest": {"windows": 1, "models": checkpoint}}
            scores = run_backtest(load_public_job(name, data_directory, f"{directory}/{name}", **settings)).wql
            ratios.append(scores[str(checkpoint)] / scores[REFERENCE])
            print_row(name, scores[str(checkpoint)], ratios[-1])
    print_row("geometric mean", "", float(np.exp(np.log(ratios).mean())))


def _compare_with_tuned(data_directory: Path, cases: list[tuple[str, str, dict[str, Any]]]) -> None:
    """Trains on all but the last horizon of each dataset, and scores that horizon."""
    print_header("set", "model", "WQL", "fine-tuned", "change", "promoted")
    for name, model, settings in cases:
        with tempfile.TemporaryDirectory() as directory:
            overrides = {"model.name": model, "backtest.windows": 1, **settings}
            job = load_public_job(name, data_directory, directory, **overrides)
            base_scores = run_backtest(job).loc[model]
            tuned_model = f"registry:{name}@1"
            is_promoted = train(job, origin=base_scores.origin).trained["promoted"]
            tuned_scores = run_backtest(load_job(job, {"model.name": tuned_model})).loc[tuned_model]
        change = f"{tuned_scores.wql / base_scores.wql - 1:+.1%}"
        print_row(name, Path(model).name, f"{base_scores.wql:.4f}", f"{tuned_scores.wql:.4f}", change, is_promoted)
