"""The result of a run: returned to the caller, printed, and stored as a row of `runs`."""

import json
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Any

import pyarrow as pa

from chronos_dist.config import Job
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.run import Run
from chronos_dist.runs.score_tables import format_launch_scores, format_scores
from chronos_dist.storage.types import TIMESTAMP

STAGES = ("split", "survey", "forecast")
TEXT_COLUMNS = ("input_path", "freq", "model", "model_revision", "precision", "device", "engine")
INTEGER_COLUMNS = (
    "input_version",
    "input_rows",
    "series",
    "series_forecast",
    "series_skipped",
    "forecast_rows",
    "shards",
    "shards_reused",
    "model_loads",
)


@dataclass(frozen=True)
class RunSummary:
    run_id: str
    kind: str
    job: str
    origin: date
    started_at: datetime
    input_path: str
    input_version: int | None
    input_rows: int
    freq: str
    output_path: str
    shards: int
    status: str = "failed"
    model: str | None = None
    model_revision: str | None = None
    precision: str | None = None
    device: str | None = None
    engine: str | None = None
    series: int | None = None
    series_forecast: int | None = None
    series_skipped: int | None = None
    forecast_rows: int | None = None
    shards_reused: int | None = None
    model_loads: int | None = None
    skipped: dict[str, int] = field(default_factory=dict)  # series by reason
    notes: tuple[str, ...] = ()
    scores: tuple[dict[str, Any], ...] = ()
    launch_scores: tuple[dict[str, Any], ...] = ()
    trained: dict[str, Any] = field(default_factory=dict)  # its row of `trainings`
    seconds: dict[str, float] = field(default_factory=dict)  # elapsed time by stage, and the total
    worker_seconds: dict[str, float] = field(default_factory=dict)  # by pipeline step, summed over tasks

    def __str__(self) -> str:
        version = "" if self.input_version is None else f", version {self.input_version}"
        lines = [
            self._format_headline(),
            f"  job      {self.job}, run {self.run_id}",
            f"  input    {self.input_path}{version}, {self.input_rows:,} rows",
        ]
        if self.model:
            lines.append(f"  model    {self.model} ({self.precision} on {self.device})")
        reused = f" ({self.shards_reused:,} from an earlier attempt)" if self.shards_reused else ""
        loads = "" if self.model_loads is None else f", model loads: {self.model_loads}"
        lines.append(f"  engine   {self.engine}; shards: {self.shards:,}{reused}{loads}")
        stage_times = ", ".join(f"{stage} {self.seconds.get(stage, 0):.1f}" for stage in STAGES)
        lines.append(f"  seconds  {self.seconds['total']:.1f} ({stage_times})")
        if self.worker_seconds:
            step_times = ", ".join(f"{step} {seconds:.1f}" for step, seconds in self.worker_seconds.items())
            lines.append(f"  workers  {step_times}")
        lines += [f"  skipped  {count:,} {reason}" for reason, count in self.skipped.items()]
        lines += [f"  note     {note}" for note in self.notes]
        if self.scores:
            lines += ["", format_scores(self.scores, average_origins=self.kind == "backtest")]
        if self.launch_scores:
            lines += ["", "WQL on launches, by periods on sale:", format_launch_scores(self.launch_scores)]
        return "\n".join(lines)

    def _format_headline(self) -> str:
        if self.kind == "forecast":
            return (
                f"Forecast {self.series_forecast:,} of {self.series:,} series from {self.origin} ({self.freq}): "
                f"{self.forecast_rows:,} rows in {self.output_path}/forecasts"
            )
        if self.kind == "train":
            trained = self.trained
            outcome = "promoted" if trained["promoted"] else "not promoted"
            headline = f"Trained {trained['name']} version {trained['version']}, {outcome}"
            if trained["incumbent"]:
                headline += (
                    f": WQL {trained['wql']:.4g} against {trained['incumbent_wql']:.4g} for {trained['incumbent']}"
                )
            return headline
        if self.kind == "embed":
            return f"Embedded {self.series_forecast:,} of {self.series:,} series in {self.output_path}/embeddings"
        if not self.scores:
            return f"Nothing new to score: the sales end at {self.origin}"
        origin_count = len({row["origin"] for row in self.scores})
        table_name = "accuracy" if self.kind == "score" else "scores"
        return (
            f"Scored {origin_count} origins against the sales up to {self.origin}: see {self.output_path}/{table_name}"
        )


def build_summary(run: Run, plan: RunPlan, status: str) -> RunSummary:
    metrics = run.metrics
    return RunSummary(
        run_id=run.run_id,
        kind=run.kind,
        job=run.job.name,
        origin=plan.origin,
        started_at=metrics.timer.started_at,
        input_path=plan.inputs.sales.name,
        input_version=plan.inputs.sales.version,
        input_rows=plan.catalog.row_count,
        freq=plan.window.calendar.alias,
        output_path=str(run.output.directory),
        shards=metrics.shards or plan.shard_count,
        status=status,
        model=metrics.model,
        model_revision=metrics.model_revision,
        precision=metrics.precision,
        device=metrics.device,
        engine=metrics.engine,
        series=metrics.series,
        series_forecast=metrics.series_forecast,
        series_skipped=metrics.series_skipped,
        forecast_rows=metrics.forecast_rows,
        shards_reused=metrics.shards_reused,
        model_loads=metrics.model_loads,
        skipped=metrics.skipped,
        notes=(*plan.window.origin.notes, *plan.models.notes, *metrics.notes),
        scores=tuple(metrics.scores),
        launch_scores=tuple(metrics.launch_scores),
        trained=metrics.trained,
        seconds=metrics.timer.get_durations(),
        worker_seconds=metrics.worker_seconds,
    )


def build_runs_schema(origin_type: pa.DataType) -> pa.Schema:
    return pa.schema(
        {
            **dict.fromkeys(("run_id", "kind", "job"), pa.string()),
            "origin": origin_type,
            "status": pa.string(),
            **dict.fromkeys(("started_at", "finished_at"), TIMESTAMP),
            **dict.fromkeys(TEXT_COLUMNS, pa.string()),
            **dict.fromkeys(INTEGER_COLUMNS, pa.int64()),
            **{f"{stage}_seconds": pa.float64() for stage in (*STAGES, "total")},
            **dict.fromkeys(("notes", "config"), pa.string()),
        }
    )


def build_runs_row(summary: RunSummary, job: Job) -> pa.Table:
    row = {
        **vars(summary),
        **{f"{stage}_seconds": seconds for stage, seconds in summary.seconds.items()},
        "finished_at": datetime.now(UTC),
        "notes": "\n".join(summary.notes),
        # A job contains no secrets, since paths with credentials are refused.
        "config": json.dumps(job.model_dump(mode="json"), ensure_ascii=False),
    }
    origin_type = TIMESTAMP if isinstance(summary.origin, datetime) else pa.date32()
    return pa.Table.from_pylist([row], build_runs_schema(origin_type))
