"""Reports the progress of a stage: as a progress bar if stderr is a terminal, and as log lines otherwise."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.progress import Progress

LOG_INTERVAL_SECONDS = 10
logger = logging.getLogger(__name__)


def collect_with_progress[Result](results: Iterable[Result], task_count: int, label: str) -> list[Result]:
    """Returns `results`, which has one element per task, as a list, and reports progress while it is consumed."""
    if sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        return _collect_with_progress_bar(results, task_count, label)
    return _collect_with_logging(results, task_count, label)


def _collect_with_logging[Result](results: Iterable[Result], task_count: int, label: str) -> list[Result]:
    start_time = time.monotonic()
    last_log_time = start_time
    collected = []
    for completed_count, result in enumerate(results, 1):
        collected.append(result)
        now = time.monotonic()
        if now - last_log_time >= LOG_INTERVAL_SECONDS and completed_count < task_count:
            seconds_per_task = (now - start_time) / completed_count
            remaining_time = timedelta(seconds=round(seconds_per_task * (task_count - completed_count)))
            logger.info("%s: %d of %d tasks done, about %s left", label, completed_count, task_count, remaining_time)
            last_log_time = now
    return collected


def _collect_with_progress_bar[Result](results: Iterable[Result], task_count: int, label: str) -> list[Result]:
    collected = []
    with _shared_display.acquire() as progress:
        progress_bar_id = progress.add_task(label, total=task_count)
        try:
            for result in results:
                collected.append(result)
                progress.advance(progress_bar_id)
        finally:
            progress.remove_task(progress_bar_id)
    return collected


class _SharedDisplay:
    """A reference-counted display for all threads, because two displays on one terminal overwrite each other."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._exit_stack = ExitStack()
        self._progress: Progress | None = None

    @contextmanager
    def acquire(self) -> Iterator["Progress"]:
        with self._lock:
            if self._progress is None:
                self._progress = self._exit_stack.enter_context(_open_display())
            progress = self._progress
            self._reference_count += 1
        try:
            yield progress
        finally:
            with self._lock:
                self._reference_count -= 1
                if self._reference_count == 0:
                    self._progress = None
                    self._exit_stack.close()


_shared_display = _SharedDisplay()


@contextmanager
def _open_display() -> Iterator["Progress"]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    terminal = sys.stderr
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=Console(file=terminal, soft_wrap=True),
        transient=True,
        redirect_stdout=False,  # rich would send it to stderr, even when stdout is piped
    )
    # rich replaces sys.stderr with a proxy that prints above the progress bars, but log handlers keep the old stream.
    with progress, _redirect_log_handlers(terminal, sys.stderr):
        yield progress


@contextmanager
def _redirect_log_handlers(old_stream: TextIO, new_stream: TextIO) -> Iterator[None]:
    with ExitStack() as stack:
        for handler in [*logging.getLogger().handlers, *logging.getLogger("chronos_dist").handlers]:
            if isinstance(handler, logging.StreamHandler) and handler.stream is old_stream:
                handler.setStream(new_stream)
                stack.callback(handler.setStream, old_stream)
        yield
