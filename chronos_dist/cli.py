"""The command line. Each command imports its implementation lazily, so that `--help` is instant."""

import atexit
import gc
import io
import logging
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

import chronos_dist
from chronos_dist.errors import InputError, RunError, get_first_line, sanitize_text

PROGRAM_NAME = "chronos-dist"
MAX_TABLE_ROWS = 200
Dialect = Literal["spark", "databricks", "trino", "snowflake", "bigquery", "duckdb"]
DIALECTS: tuple[Dialect, ...] = get_args(Dialect)
OutputFormat = Literal["table", "csv"]

JobFileArgument = Annotated[str | None, typer.Argument(metavar="JOB.yaml", description="the job file")]
OverridesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="key=value", description="such as horizon=14 or input.keys=[store,item]")
]
OutputArgument = Annotated[str, typer.Argument(metavar="OUTPUT", description="a job's output.path")]
RegistryArgument = Annotated[str, typer.Argument(metavar="OUTPUT", description="a job's output.path, or its registry")]
ModelNameArgument = Annotated[str, typer.Argument(metavar="NAME", description="the model's name in the registry")]

GROUP_SETTINGS = {
    "help_option_names": ["-h", "--help"],
    "max_content_width": 120,
    # Without a default for a group's help flag, typer imports pydantic to validate it before a subcommand's --help.
    "default_map": {"help": False},
}
app = typer.Typer(
    description="Batch forecasts for retail catalogs, with Chronos.",
    context_settings=GROUP_SETTINGS,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
models_app = typer.Typer(context_settings=GROUP_SETTINGS, rich_markup_mode=None)
app.add_typer(models_app, name="models", summary="list, promote or roll back trained models")


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit code: 0 on success, 2 for invalid usage, config or input, and otherwise 1."""
    _configure_process()
    try:
        _run_command(sys.argv[1:] if arguments is None else arguments)
        sys.stdout.flush()
    except typer.TyperException as error:
        print(f"error: {error.format_message()}\nFor usage, add --help.", file=sys.stderr)
        return 2
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as in `| head`; redirecting stdout keeps the flush at exit from failing too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RunError, OSError) as error:
        print(f"failed: {get_first_line(error)}. Fix the cause and rerun; completed work is reused.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 1
    return 0


def _configure_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("chronos_dist").setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinding records the run and stops an embedded Ray
    atexit.register(gc.freeze)  # saves half a second of collecting torch's objects at exit


def _run_command(arguments: Sequence[str]) -> None:
    # Calling `app` would apply typer's exit codes: 130 for Ctrl-C, and 1 for a broken pipe.
    command = typer.main.get_command(app)
    try:
        with command.make_context(PROGRAM_NAME, list(arguments)) as context:
            command.invoke(context)
    except typer.Exit:  # raised after printing the help
        return


def _parse_overrides(arguments: Sequence[str] | None) -> dict[str, Any]:
    from chronos_dist.config import parse_override

    return dict(parse_override(argument) for argument in arguments or ())


def _parse_job_arguments(job_file: str | None, arguments: Sequence[str] | None) -> tuple[str | None, dict[str, Any]]:
    """Returns the job file and the overrides. The file is optional, so the first argument may be an override."""
    # Unlike Path.is_file before Python 3.14, isfile accepts an argument that is longer than a file name may be.
    if job_file and "=" in job_file and not os.path.isfile(job_file):  # noqa: PTH113
        return None, _parse_overrides([job_file, *(arguments or ())])
    return job_file, _parse_overrides(arguments)


@app.command("demo", description="generate a catalog, forecast and score it, and write a report")
def run_demo(directory: Annotated[Path, typer.Argument(metavar="DIR")] = Path("demo")) -> None:
    from chronos_dist.commands.demo import BEST_SELLER_QUERY, run_demo_jobs, write_demo_files
    from chronos_dist.reporting.page import write_report
    from chronos_dist.storage.sql import print_query_result

    job_file = write_demo_files(directory)
    for summary in run_demo_jobs(job_file):
        print(f"{summary}\n", flush=True)
    print("The best seller's next week:")
    print_query_result(summary.output_path, BEST_SELLER_QUERY, MAX_TABLE_ROWS)
    print(f"\nNext:\n  chronos-dist check {shlex.quote(str(job_file))}")
    print(f"  chronos-dist sql {shlex.quote(summary.output_path)} 'select * from latest_forecasts'")
    print(f"\nOpen the report in a browser: {write_report(summary.output_path)}")


@app.command("check", description="show what the table holds and the plan that a forecast would run")
def run_check(
    job_file: JobFileArgument = None,
    override_arguments: OverridesArgument = None,
    wait_seconds: Annotated[
        float | None, typer.Option("--wait", metavar="SECONDS", description="wait until the origin's rows are loaded")
    ] = None,
    data_only: Annotated[
        bool, typer.Option("--data-only", description="check the table alone, without resolving the job's models")
    ] = False,
) -> None:
    from chronos_dist.commands.check import check_job

    job_source, overrides = _parse_job_arguments(job_file, override_arguments)
    report = check_job(job_source, overrides, data_only=data_only, wait_seconds=wait_seconds)
    print(report, flush=True)
    if report.problem:
        raise InputError(f"a run would stop: {report.problem}")


@app.command("embed", description="write a vector for each series, from the model's encoder")
@app.command("score", description="score the published forecasts against actual sales")
@app.command("train", description="fine-tune or pretrain a model, and promote it if it is better")
@app.command("backtest", description="score models on earlier windows, and fit auto and calibration")
@app.command("forecast", description="forecast every series and publish the result")
def run_job(
    context: typer.Context, job_file: JobFileArgument = None, override_arguments: OverridesArgument = None
) -> None:
    """Calls the function of the Python API that has the command's name."""
    job_source, overrides = _parse_job_arguments(job_file, override_arguments)
    api_function = getattr(chronos_dist, str(context.info_name))
    print(api_function(job_source, **overrides))


@app.command("maintain", description="compact and vacuum the tables, and clean up after failed runs")
def run_maintain(
    output_path: OutputArgument,
    override_arguments: Annotated[
        list[str] | None, typer.Argument(metavar="key=value", description="keep_days, vacuum_hours, staging_hours")
    ] = None,
) -> None:
    print(chronos_dist.maintain(output_path, **_parse_overrides(override_arguments)))


@app.command("synth", description="write a synthetic corpus for pretraining")
def run_synth(
    table_path: Annotated[str, typer.Argument(metavar="TABLE", description="a new Delta table")],
    series_count: Annotated[int, typer.Option("--series", description="how many series of 1,024 days")] = 10_000,
    seed: int = 0,
) -> None:
    from chronos_dist.commands.synth import write_synthetic_corpus

    location = write_synthetic_corpus(table_path, series_count, seed)
    print(f"Wrote {series_count:,} series to {location}")


@models_app.command("list", description="list the versions of all models, or of one")
def list_models(
    registry_path: RegistryArgument, name: Annotated[str | None, typer.Argument(metavar="NAME")] = None
) -> None:
    from chronos_dist.commands.models import run_models_command

    print(run_models_command("list", registry_path, name, None))


@models_app.command("promote", description="make a version the production version")
def promote_model(
    registry_path: RegistryArgument, name: ModelNameArgument, version: Annotated[int, typer.Argument(metavar="VERSION")]
) -> None:
    from chronos_dist.commands.models import run_models_command

    print(run_models_command("promote", registry_path, name, version))


@models_app.command("rollback", description="restore the previous production version")
def roll_back_model(registry_path: RegistryArgument, name: ModelNameArgument) -> None:
    from chronos_dist.commands.models import run_models_command

    print(run_models_command("rollback", registry_path, name, None))


@app.command("report", description="write OUTPUT/report.html")
def run_report(output_path: OutputArgument) -> None:
    from chronos_dist.reporting.page import write_report

    print(write_report(output_path))


@app.command(
    "sql",
    description="query the output tables, or print their views for a warehouse",
    context_settings={"ignore_unknown_options": True},  # a query may start with a `-- comment`
)
def run_sql(
    context: typer.Context,
    output_path: OutputArgument,
    query: Annotated[str | None, typer.Argument(metavar="QUERY", description="DuckDB SQL")] = None,
    dialect: Annotated[
        Dialect | None, typer.Option("--views", description="print the views for that warehouse")
    ] = None,
    schema: Annotated[str | None, typer.Option(description="with --views: where the tables are registered")] = None,
    output_format: Annotated[
        OutputFormat, typer.Option("--format", description=f"a table shows {MAX_TABLE_ROWS} rows")
    ] = "table",
) -> None:
    for argument in (output_path, query or ""):
        if argument.startswith("-") and " " not in argument:
            context.fail(f"No such option: {sanitize_text(argument)}")
    if (query is None) == (dialect is None):
        context.fail("Pass exactly one of QUERY and --views.")

    from chronos_dist.storage.sql import print_query_result, print_views

    if dialect is not None:
        print_views(output_path, dialect, schema)
    elif query is not None:
        print_query_result(output_path, query, None if output_format == "csv" else MAX_TABLE_ROWS)


@app.command("similar", description="list the series whose embeddings are nearest to one series'")
def run_similar(
    output_path: OutputArgument,
    key_arguments: Annotated[
        list[str], typer.Argument(metavar="key=value", description="the series, such as store=S01 item=00042")
    ],
    count: Annotated[int, typer.Option(description="how many series to list")] = 10,
    job_name: Annotated[str | None, typer.Option("--job", description="its name, if several have embeddings")] = None,
    output_format: Annotated[OutputFormat, typer.Option("--format")] = "table",
) -> None:
    from chronos_dist.commands.similar import print_similar

    key_values = {}
    for argument in key_arguments:
        key, separator, value = argument.partition("=")
        if not separator:
            shown_text = sanitize_text(argument)
            raise InputError(f"'{shown_text}' names no key. Pass the series as key=value, such as item={shown_text}.")
        key_values[key] = value
    print_similar(output_path, key_values, count, job_name, output_format == "csv")
