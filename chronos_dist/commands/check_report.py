"""The result of `check`."""

from dataclasses import dataclass
from datetime import date

from chronos_dist.config.models import AUTO
from chronos_dist.inference.selection import ModelSelection

KIND_DESCRIPTIONS = {
    "short": "with a short history",
    "outlier": "with an outlier",
    "signed": "signed, so not floored at 0",
    "counts": "of counts, so with integer quantiles",
    "new": "new, and forecast from analogs if they have any",
}


@dataclass(frozen=True)
class CheckReport:
    input_path: str
    rows: int
    freq: str
    origin: date
    masked: bool  # the period of the origin is only partly loaded
    notes: tuple[str, ...]
    series: int
    gap_share: float
    kinds: dict[str, int]  # series by key of KIND_DESCRIPTIONS
    skipped: dict[str, int]  # series by reason
    examples: dict[str, str]  # of a gap, a kind or a reason
    plan_holes: int
    silent: list[str]
    look_alikes: list[str]
    problem: str | None  # why a forecast would stop
    models: ModelSelection  # without ensembles if they were not resolved
    horizon: int
    shards: int
    tables: tuple[str, ...]  # that a forecast would write

    def __str__(self) -> str:
        forecast_count = self.series - sum(self.skipped.values())
        lines = [
            ("input", f"{self.input_path}, {self.rows:,} rows"),
            ("frequency", self.freq),
            ("origin", str(self.origin)),
        ]
        lines += [("", note) for note in self.notes]
        lines.append(("series", f"{self.series:,}, of which a run would forecast {forecast_count:,}"))
        for kind, count in self.kinds.items():
            lines.append(("", f"{count:,} {KIND_DESCRIPTIONS[kind]}{self._format_example(kind)}"))
        lines.append(("gaps", f"{self.gap_share:.1%} of periods have no row{self._format_example('gap')}"))
        for reason, count in self.skipped.items():
            lines.append(("skipped", f"{count:,} {reason}{self._format_example(reason)}"))
        if self.plan_holes:
            lines.append(("future", f"{self.plan_holes:,} values are missing"))
        lines += [("silent", text) for text in self.silent or ["none"]]
        lines += [("alike keys", text) for text in self.look_alikes or ["none"]]
        lines += self._describe_plan()
        return "\n".join(f"{label:<12}{text}" for label, text in lines)

    def _describe_plan(self) -> list[tuple[str, str]]:
        lines = []
        for ensemble in self.models.ensembles:
            if ensemble.name == AUTO:
                lines.append(("model", AUTO))
            for member in ensemble.members:
                revision = f", revision {member.source.revision}" if member.source.revision else ""
                lines.append(("" if lines else "model", member.name + revision))
        lines += [("", note) for note in self.models.notes]
        if self.models.analog_ensemble:
            lines.append(("new items", self.models.analog_ensemble.name))
        lines.append(("window", f"context {self.models.context:,}, horizon {self.horizon:,}"))
        lines.append(("shards", f"{self.shards:,}"))
        if self.tables:
            lines.append(("tables", ", ".join(self.tables)))
        return lines

    def _format_example(self, name: str) -> str:
        return f", such as {self.examples[name]}" if name in self.examples else ""
