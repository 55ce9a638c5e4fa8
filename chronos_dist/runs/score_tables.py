"""Formats the scores of a run summary as text tables."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from chronos_dist.reporting.text_table import format_table

SUMMARY_METRICS = ["wql", "skill", "mase", "bias", "coverage"]


def format_scores(scores: Sequence[dict[str, Any]], average_origins: bool) -> str:
    """One row per origin and model or, with `average_origins`, per model with the best first."""
    frame = pd.DataFrame(list(scores)).set_index(["origin", "model"])[SUMMARY_METRICS].astype(float)
    if average_origins:
        frame = frame.groupby("model").mean().sort_values("wql")
    return _format_frame(frame)


def format_launch_scores(scores: Sequence[dict[str, Any]]) -> str:
    """One row per method and one column per age, sorted by the WQL at the highest age."""
    frame = pd.DataFrame(list(scores)).astype({"wql": float}).pivot(index="method", columns="age", values="wql")
    return _format_frame(frame.sort_values(list(frame.columns[::-1])))


def _format_frame(frame: pd.DataFrame) -> str:
    cells = frame.map(lambda value: "" if pd.isna(value) else f"{value:.3f}").reset_index().astype(str)
    return format_table([str(name) for name in cells.columns], cells.to_numpy().tolist())
