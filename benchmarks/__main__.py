"""Prints the tables of docs/performance.md and docs/accuracy.md."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.timing import describe_hardware

# Each part's module and function. Modules are imported on demand, since a part may lack the others' dependencies.
DEFAULT_PARTS = {
    "models": ("models", "benchmark_models"),
    "jobs": ("jobs", "benchmark_jobs"),
    "scale": ("jobs", "benchmark_scale"),
    "tables": ("jobs", "benchmark_table_layouts"),
    "spark": ("jobs", "benchmark_spark"),
    "totals-cost": ("jobs", "benchmark_totals"),
    "new-items": ("jobs", "benchmark_new_items"),
    "embed": ("jobs", "benchmark_embed"),
    "backtest": ("jobs", "benchmark_backtest"),
    "training": ("training", "benchmark_training"),
}
SPEED_PARTS = DEFAULT_PARTS | {"gpu": ("gpu", "benchmark_gpu")}
ACCURACY_PARTS = {
    "published": ("accuracy", "evaluate_against_published"),
    "calibration": ("accuracy", "evaluate_calibration"),
    "retail": ("accuracy", "evaluate_retail"),
    "precision": ("precision", "evaluate_precisions"),
    "totals": ("totals", "evaluate_totals"),
    "launches": ("launches", "evaluate_launches"),
    "tuned-bolt": ("trained", "evaluate_tuned_bolt"),
    "tuned-others": ("trained", "evaluate_tuned_other_families"),
    "pretraining": ("trained", "evaluate_pretraining"),
}
ALL_PARTS = SPEED_PARTS | ACCURACY_PARTS


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(ALL_PARTS)}; default: {' '.join(DEFAULT_PARTS)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the directory of the public datasets")
    options = parser.parse_args()
    for part in options.parts:
        if part not in ALL_PARTS:
            parser.error(f"there is no part '{part}'")

    print(describe_hardware())
    for part in options.parts or DEFAULT_PARTS:
        module_name, function_name = ALL_PARTS[part]
        run_part = getattr(import_module(f"benchmarks.{module_name}"), function_name)
        if part in SPEED_PARTS:
            with tempfile.TemporaryDirectory() as directory:
                run_part(Path(directory), options.rounds)
        else:
            run_part(options.data)


if __name__ == "__main__":
    main()
