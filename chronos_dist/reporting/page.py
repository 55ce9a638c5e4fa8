"""Renders the HTML report and writes it to the output directory."""

from typing import Any

import jinja2

from chronos_dist.reporting.charts import CHART_HEIGHT, CHART_WIDTH, build_fan_charts
from chronos_dist.reporting.queries import JobQueries
from chronos_dist.storage.location import Location
from chronos_dist.storage.publishing import Output
from chronos_dist.storage.sql import connect_to_output

MAX_JOBS = 5


def write_report(output_path: str) -> Location:
    """Writes `report.html` for the jobs that ran most recently, and returns its location."""
    output = Output.from_path(output_path)
    output.complete_pending()
    with connect_to_output(output) as (connection, table_names):
        job_rows = connection.sql("select job from runs group by 1 order by max(started_at) desc").fetchall()
        jobs = [JobQueries(connection, name).build_context(table_names) for (name,) in job_rows[:MAX_JOBS]]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chronos_dist.reporting", "."), autoescape=True, trim_blocks=True
    )
    environment.filters |= {"build_fan_charts": build_fan_charts, "format_value": _format_value}
    html = environment.get_template("report.html.j2").render(
        jobs=jobs, omitted_job_count=len(job_rows) - len(jobs), width=CHART_WIDTH, height=CHART_HEIGHT
    )
    report_file = output.directory / "report.html"
    report_file.write(html.encode())
    return report_file


def _format_value(value: Any, format_spec: str = "") -> str:
    """Formats None as an en dash. By default, a number has three significant digits, or no decimals from 100."""
    if value is None:
        return "\u2013"
    if not format_spec:
        format_spec = ",.0f" if abs(value) >= 100 else ".3g"
    return format(value, format_spec)
