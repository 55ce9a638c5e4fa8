import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
import yaml

import chronos_dist
from chronos_dist.cli import main
from chronos_dist.errors import RunError
from tests.support import make_job, make_sales, run_cli

HELP_COMMANDS = [
    *("", "demo", "check", "forecast", "backtest", "train", "score", "embed", "maintain", "synth", "report", "sql"),
    *("similar", "models", "models list", "models promote", "models rollback"),
]


def test_demo_runs_from_installed_command(tmp_path):
    process = run_cli("demo", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert "Forecast 500 of 500 series" in process.stdout
    assert process.stdout.endswith(f"{tmp_path}/demo/output/report.html\n")


def test_help_imports_no_heavy_modules():
    script = f"""
import sys
from chronos_dist.cli import main
for command in {HELP_COMMANDS!r}:
    for flag in ("-h", "--help"):
        assert main([*command.split(), flag]) == 0
print({{"torch", "ray", "numpy", "pandas", "pyarrow", "pydantic", "rich"}} & set(sys.modules))
"""
    help_text = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert help_text.endswith("set()\n")
    assert "input.keys=[store,item]" in help_text
    assert "completion" not in help_text


def test_invalid_input_prints_one_line_and_exits_2_before_cluster_starts(tmp_path):
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(make_job(tmp_path, make_sales())))
    process = run_cli("forecast", tmp_path / "job.yaml", "engine.kind=ray", "input.time=day")
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
    assert "no column 'day' (input.time)" in process.stderr


@pytest.fixture
def output_path(tmp_path, capsys):
    job = make_job(tmp_path, make_sales())
    settings = [f"{section}={value}" for section, value in job.items()]
    for origin in ("2024-03-31", "2024-03-20"):
        assert main(["forecast", *settings, f"origin={origin}"]) == 0
    capsys.readouterr()
    return job["output"]["path"]


def test_latest_forecasts_selects_greatest_origin_not_last_run(output_path, capsys):
    query = "select origin, count(*) as n from latest_forecasts group by 1"
    assert main(["sql", output_path, query, "--format", "csv"]) == 0
    assert capsys.readouterr().out == "origin,n\n2024-03-31,21\n"


def test_invalid_query_error_lists_tables(output_path, capsys):
    assert main(["sql", output_path, "select * from forcasts"]) == 2
    assert "latest_forecasts" in capsys.readouterr().err


def test_demo_does_not_overwrite_user_files(tmp_path, capsys):
    (tmp_path / "sales").mkdir()
    assert main(["demo", str(tmp_path)]) == 2
    assert "would replace" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["forecast", "backtest", "train", "score", "embed"])
def test_job_command_calls_api_function_and_prints_result_verbatim(command, monkeypatch, capsys):
    api_function = Mock(return_value="[bold]summary[/bold] :smile:")
    monkeypatch.setitem(vars(chronos_dist), command, api_function)
    assert main([command, "job.yaml", "input.keys=[a,b]"]) == 0
    api_function.assert_called_once_with("job.yaml", **{"input.keys": ["a", "b"]})
    assert capsys.readouterr().out == "[bold]summary[/bold] :smile:\n"


@pytest.mark.parametrize(
    ("arguments", "job_file", "options"),
    [
        ("job.yaml name=a", "job.yaml", {"data_only": False, "wait_seconds": None}),
        ("--wait=5 --data-only job.yaml name=a", "job.yaml", {"data_only": True, "wait_seconds": 5}),
        ("job.yaml --wait 0.5 name=a", "job.yaml", {"data_only": False, "wait_seconds": 0.5}),
        ("name=a --data-only", None, {"data_only": True, "wait_seconds": None}),
    ],
)
def test_check_accepts_options_in_any_position(arguments, job_file, options, monkeypatch):
    mock_check = Mock(return_value=Mock(problem=None))
    monkeypatch.setattr("chronos_dist.commands.check.check_job", mock_check)
    assert main(["check", *arguments.split()]) == 0
    mock_check.assert_called_once_with(job_file, {"name": "a"}, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Missing command"),
        ("forcast", "forecast"),
        ("[/bold]", "[/bold]"),
        ("check --wait soon", "--wait"),
        ("report", "OUTPUT"),
        ("similar out", "key=value"),
        ("similar out item", "names no key"),
        ("models promote out shop latest", "VERSION"),
        ("sql out", "exactly one of QUERY and --views"),
        ("sql out query --views trino", "exactly one of QUERY and --views"),
        ("sql out --views oracle", "trino"),
        ("sql out --veiws", "No such option: --veiws"),
    ],
)
def test_invalid_usage_exits_2(arguments, message, capsys):
    assert main(arguments.split()) == 2
    captured = capsys.readouterr()
    assert captured.out == ""
    assert message in captured.err


def test_query_may_start_with_comment(output_path, capsys):
    assert main(["sql", "--format=csv", output_path, "-- n = 1\nselect 1 as n"]) == 0
    assert capsys.readouterr().out == "n\n1\n"


@pytest.mark.parametrize(
    ("error", "message"),
    [(KeyboardInterrupt(), "interrupted"), (RunError("no workers"), "failed: no workers"), (OSError("full"), "failed")],
)
def test_failure_or_interrupt_exits_1(error, message, monkeypatch, capsys):
    monkeypatch.setitem(vars(chronos_dist), "maintain", Mock(side_effect=error))
    assert main(["maintain", "out"]) == 1
    assert capsys.readouterr().err.startswith(message)


def run_with_mock_maintain(expression, **options):
    script = f"""
import signal, sys, chronos_dist
from chronos_dist.cli import main
chronos_dist.maintain = lambda path: {expression}
sys.exit(main(["maintain", "out"]))
"""
    return subprocess.run([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True, timeout=60, **options)


def test_sigterm_exits_1():
    process = run_with_mock_maintain("signal.raise_signal(signal.SIGTERM)")
    assert (process.returncode, process.stderr) == (1, "")


@pytest.mark.parametrize("output_length", [1, 100_000])
def test_broken_pipe_exits_0_silently(output_length):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as closed_pipe:
        process = run_with_mock_maintain(f"'x' * {output_length}", stdout=closed_pipe)
    assert (process.returncode, process.stderr) == (0, "")


def test_unexpected_error_prints_plain_traceback():
    process = run_with_mock_maintain("1 / 0")
    assert process.returncode == 1
    assert process.stderr.startswith("Traceback (most recent call last):")
