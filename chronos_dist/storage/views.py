"""The `latest_*` views of the output tables, in SQL that all supported warehouses accept."""

import re
from collections.abc import Collection

from chronos_dist.errors import InputError

LATEST_FORECASTS_QUERY = """select f.* from {prefix}forecasts as f
join (select job, max(origin) as origin from {prefix}forecasts group by job) as latest
  on f.job = latest.job and f.origin = latest.origin"""
# The join includes run_id because a secondary table is committed after `forecasts`, and briefly has the previous run.
LATEST_SECONDARY_QUERY = """select t.* from {prefix}{table} as t
join (select distinct job, origin, run_id from {prefix}latest_forecasts) as latest
  on t.job = latest.job and t.origin = latest.origin and t.run_id = latest.run_id"""
SECONDARY_TABLES = ("skipped", "totals", "lead_times", "analogs")


def build_view_queries(table_names: Collection[str], prefix: str = "") -> dict[str, str]:
    """Returns the query of each view by name, in dependency order. `prefix` qualifies the table names."""
    if "forecasts" not in table_names:
        return {}
    queries = {"latest_forecasts": LATEST_FORECASTS_QUERY.format(prefix=prefix)}
    for name in SECONDARY_TABLES:
        if name in table_names:
            queries[f"latest_{name}"] = LATEST_SECONDARY_QUERY.format(prefix=prefix, table=name)
    return queries


def format_view_statements(table_names: Collection[str], dialect: str, schema: str | None) -> str:
    """Returns a script of `create or replace view` statements."""
    if schema is None and dialect == "bigquery":  # BigQuery has no default dataset inside a view
        schema = "chronos_dist"
    if schema is not None and not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)?", schema, re.ASCII):
        raise InputError(f"--schema must be an identifier such as demand or lake.demand, not {schema!r}")
    prefix = f"{schema}." if schema else ""
    queries = build_view_queries(table_names, prefix)
    if not queries:
        raise InputError("the output has no table forecasts yet. Run chronos-dist forecast first.")
    return "\n\n".join(f"create or replace view {prefix}{name} as\n{query};" for name, query in queries.items())
