"""Writes NAME.tar.gz, a working directory with sales, jobs and output tables, and NAME.json, a summary of the tables.

Run it with the Python of an environment that has the release installed, with that release's constraints.txt:

    python write_archive.py /srv/retail release_2d48026

The directory must not exist. Its absolute path is stored in the output tables, so choose a neutral one.
Never rewrite an existing archive with later code: add another archive for a later release.
"""

import argparse
import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

VIEWS = ["latest_forecasts", "latest_skipped", "latest_totals", "latest_lead_times", "latest_analogs"]
DATES = pd.date_range(end="2024-03-31", periods=168)
TRAINED_JOB = {
    "input": {
        "path": "sales.parquet",
        "keys": ["item"],
        "time": "date",
        "target": "units",
        "gaps": "zero",
        "static": ["dept"],
    },
    "horizon": 7,
    "model": {"name": "registry:shop", "context": 28, "precision": "float32", "samples": 4},
    "train": {
        "name": "shop",
        "steps": 300,
        "learning_rate": 0.01,
        "precision": "float32",
        "scratch": {"width": 16, "hidden": 32, "heads": 2, "layers": 1, "head_width": 8, "tokens": 256},
    },
    "output": {"path": "demand"},
}
NIGHTLY_JOB = {
    "input": TRAINED_JOB["input"],
    "horizon": 7,
    "model": {
        **TRAINED_JOB["model"],
        "name": "auto",
        "candidates": ["seasonal-naive", "naive", "registry:shop"],
        "calibrate": True,
    },
    "totals": {"windows": [7], "levels": [[], ["dept"]], "lead_time": 3, "service_level": 0.9},
    "new_items": {
        "periods": 14,
        "items": {"path": "items.csv", "launch": "launch", "predecessor": {"item": "replaces"}},
    },
    "backtest": {"windows": 2, "fit_windows": 2, "launches": 2},
    "output": {"path": "demand"},
}


def generate_sales():
    """Returns 24 series: 10 established, 11 launches, a successor, an amount in kilograms and one without values."""
    rng = np.random.default_rng(0)
    day_count = len(DATES)
    weekend_factor = np.where(DATES.weekday >= 5, 3, 1)
    series = {}
    for index in range(5):
        series[f"bread{index}"] = ("food", rng.poisson(8 * weekend_factor))
        series[f"nail{index}"] = ("tools", rng.poisson(2 + index, day_count))
    for index, age in enumerate([*range(140, 40, -10), 19]):
        series[f"toy{index}"] = ("toys", 1 + rng.poisson(6, age))
    series["nail5"] = ("tools", 1 + rng.poisson(5, 13))
    series["cheese"] = ("food", rng.gamma(9, 0.5, day_count).round(2))
    series["unsold"] = ("food", np.full(day_count, np.nan))
    frames = [
        pd.DataFrame({"item": item, "dept": dept, "date": DATES[-len(units) :].date, "units": units.astype(float)})
        for item, (dept, units) in series.items()
    ]
    return pd.concat(frames, ignore_index=True)


def run_cli(directory, *arguments):
    command = [Path(sys.executable).parent / "chronos-dist", *arguments]
    return subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_jobs(directory):
    """Runs every command on the sales up to 2024-03-20, then adds the later sales for a later release to use."""
    sales = generate_sales()
    sales[sales.date <= pd.Timestamp("2024-03-20").date()].to_parquet(directory / "sales.parquet", index=False)
    (directory / "items.csv").write_text("item,dept,launch,replaces\nnail5,tools,2024-03-19,nail4\n")
    (directory / "trained.yaml").write_text(yaml.safe_dump(TRAINED_JOB))
    (directory / "nightly.yaml").write_text(yaml.safe_dump(NIGHTLY_JOB))
    for arguments in (
        ("train", "trained.yaml", "origin=2024-02-04", "engine.actors=1"),
        ("forecast", "trained.yaml", "origin=2024-03-17"),
        ("embed", "trained.yaml", "origin=2024-03-17"),
        ("backtest", "nightly.yaml", "origin=2024-03-10"),
        ("forecast", "nightly.yaml", "origin=2024-03-10"),
        ("forecast", "nightly.yaml", "origin=2024-03-17"),
        ("score", "nightly.yaml"),
    ):
        print(run_cli(directory, *arguments), flush=True)
    sales.to_parquet(directory / "sales.parquet", index=False)
    shutil.rmtree(directory / "demand/tensorboard")  # Its file names contain the host name.


def summarize_relation(directory, name):
    csv = run_cli(directory, "sql", "demand", f"select * from {name} order by all", "--format", "csv")
    rows = pd.read_csv(io.StringIO(csv))
    text_columns = rows.select_dtypes(exclude="number").drop(columns=["config", "embedding"], errors="ignore")
    return {
        "row_count": len(rows),
        "columns": list(rows.columns),
        "sums": rows.select_dtypes("number").sum().to_dict(),
        "last_row": text_columns.iloc[-1].dropna().astype(str).to_dict(),
    }


def remove_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def write_archive(directory, archive_path):
    with tarfile.open(archive_path, "w:gz") as archive:
        for path in sorted(directory.iterdir()):
            archive.add(path, path.name, filter=remove_owner)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("name")
    options = parser.parse_args()
    directory = options.directory
    directory.mkdir(parents=True)
    run_jobs(directory)

    tables = sorted(log.parent.name for log in directory.glob("demand/*/_delta_log"))
    lines = [f'"{name}": {json.dumps(summarize_relation(directory, name))}' for name in [*tables, *VIEWS]]
    Path(f"{options.name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    write_archive(directory, f"{options.name}.tar.gz")


if __name__ == "__main__":
    main()
