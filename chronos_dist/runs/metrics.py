"""What a run measures while it executes."""

from dataclasses import dataclass, field
from typing import Any

from chronos_dist.engines.timer import StageTimer


@dataclass
class RunMetrics:
    """The fields have the names of those in `RunSummary`. None means that the command does not measure it."""

    timer: StageTimer = field(default_factory=StageTimer)
    model: str | None = None
    model_revision: str | None = None
    precision: str | None = None
    device: str | None = None
    engine: str | None = None
    shards: int | None = None
    series: int | None = None
    series_forecast: int | None = None
    series_skipped: int | None = None
    forecast_rows: int | None = None
    shards_reused: int | None = None
    model_loads: int | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    scores: list[dict[str, Any]] = field(default_factory=list)
    launch_scores: list[dict[str, Any]] = field(default_factory=list)
    trained: dict[str, Any] = field(default_factory=dict)
    worker_seconds: dict[str, float] = field(default_factory=dict)

    def add_worker_seconds(self, step_seconds: dict[str, float]) -> None:
        for step, seconds in step_seconds.items():
            self.worker_seconds[step] = round(self.worker_seconds.get(step, 0) + seconds, 3)
