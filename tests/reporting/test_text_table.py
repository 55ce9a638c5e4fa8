import subprocess
import sys

from chronos_dist.reporting.text_table import format_table


def test_columns_are_aligned_by_display_width():
    table = format_table(["name", "alias", "WQL"], [["牛乳", "", "0.25"], ["groceries", "production", "0.3"]])
    assert table.split("\n") == [
        "name       alias       WQL",
        "牛乳                   0.25",
        "groceries  production  0.3",
    ]


def test_cells_are_not_truncated_styled_or_parsed_as_markup(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    cell = "[bold]shop[/bold] :smile: [/unopened] " * 50 + "end"
    assert format_table(["[red]name"], [[cell]]) == f"[red]name\n{cell}"


def test_import_loads_no_report_dependencies():
    script = "import sys, chronos_dist.reporting.text_table; print({'jinja2', 'duckdb'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
