"""Measures the wall-clock time of each stage of a run."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime


class StageTimer:
    def __init__(self) -> None:
        self.started_at = datetime.now(UTC)
        self._start_time = time.monotonic()
        self._seconds_by_stage: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def measure_stage(self, name: str) -> Iterator[None]:
        """Adds the duration of the block to the stage `name`, unless the block raises."""
        start_time = time.monotonic()
        yield
        self._seconds_by_stage[name] += time.monotonic() - start_time

    def get_durations(self) -> dict[str, float]:
        """Returns the seconds per stage, and under "total" the seconds since the timer was created."""
        durations = {**self._seconds_by_stage, "total": time.monotonic() - self._start_time}
        return {name: round(duration, 3) for name, duration in durations.items()}
