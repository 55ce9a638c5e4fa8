import io
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from chronos_dist.engines import progress
from chronos_dist.engines.progress import collect_with_progress

ERASE_LINE = "\x1b[2K"
HIDE_CURSOR = "\x1b[?25l"
SHOW_CURSOR = "\x1b[?25h"


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def attach_terminal(monkeypatch):
    """Calls it from the test body: pytest resets sys.stderr after fixtures are set up."""
    terminal = FakeTerminal()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    return terminal


def test_progress_is_logged_without_terminal(monkeypatch, caplog, capsys):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    with caplog.at_level(logging.INFO, "chronos_dist"):
        assert collect_with_progress(range(2), 2, "reading") == [0, 1]
    assert caplog.messages == ["reading: 1 of 2 tasks done, about 0:00:00 left"]
    assert capsys.readouterr().err == ""


def test_log_lines_print_above_progress_bar(monkeypatch):
    terminal = attach_terminal(monkeypatch)
    handler = logging.StreamHandler(terminal)
    monkeypatch.setattr(logging.getLogger(), "handlers", [handler])

    def generate_results():
        logging.getLogger("chronos_dist").warning("a [bold] warning")
        yield 0

    assert collect_with_progress(generate_results(), 1, "reading") == [0]
    assert f"{ERASE_LINE}a [bold] warning\nreading" in terminal.getvalue()
    assert handler.stream is terminal


def test_concurrent_stages_share_one_display(monkeypatch):
    terminal = attach_terminal(monkeypatch)
    barrier = threading.Barrier(2, timeout=60)

    def generate_results():
        barrier.wait()
        yield from range(3)

    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(collect_with_progress, generate_results(), 3, label) for label in ("a", "b")]
    assert [future.result() for future in futures] == [[0, 1, 2], [0, 1, 2]]
    assert terminal.getvalue().count(HIDE_CURSOR) == terminal.getvalue().count(SHOW_CURSOR) == 1
    assert sys.stderr is terminal


def test_terminal_is_restored_after_task_error(monkeypatch):
    terminal = attach_terminal(monkeypatch)
    with pytest.raises(ValueError, match="invalid literal"):
        collect_with_progress(map(int, ["1", "x"]), 2, "reading")
    assert SHOW_CURSOR in terminal.getvalue()
    assert sys.stderr is terminal
