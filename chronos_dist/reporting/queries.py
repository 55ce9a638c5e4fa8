"""Queries the report's data for one job. Every result is bounded, so the page size is independent of the catalog's."""

from dataclasses import dataclass
from typing import Any

import duckdb

from chronos_dist.storage.sql import quote_identifier
from chronos_dist.storage.tables import QUANTILE_COLUMN_PATTERN

type Row = dict[str, Any]

MAX_LIST_ROWS = 10
MAX_SEGMENTS = 12
MEAN_METRICS = ", ".join(f"avg({name}) as {name}" for name in ("wql", "skill", "mase", "bias", "coverage"))
RUN_FILTER = "job = $job and run_id = $run_id"
ORIGIN_FILTER = "job = $job and origin = $origin"


@dataclass(frozen=True)
class JobQueries:
    connection: duckdb.DuckDBPyConnection
    job: str

    def build_context(self, table_names: list[str]) -> dict[str, Any]:
        """Returns the job's template variables. It omits those of the sections that have no data."""
        recent_runs = self._fetch_rows(f"from runs where job = $job order by started_at desc limit {MAX_LIST_ROWS}")
        context: dict[str, Any] = {"name": self.job, "runs": recent_runs}
        # A rerun replaces its origin's partition, so the tables contain the last run of each origin.
        forecast_runs = self._fetch_rows(
            "from runs where job = $job and kind = 'forecast' and status = 'published' "
            "qualify row_number() over (partition by origin order by finished_at desc) = 1 order by origin desc limit 2"
        )
        if forecast_runs:
            context |= self._query_forecast(*forecast_runs)
        if "scores" in table_names:
            backtest_runs = self._fetch_rows(
                "from runs where job = $job and run_id in (select run_id from scores) "
                "order by origin desc, finished_at desc limit 1"
            )
            if backtest_runs:
                context |= self._query_backtest(backtest_runs[0])
        if "accuracy" in table_names:
            context["accuracy"] = self._fetch_rows(
                f"from accuracy where job = $job order by origin desc limit {MAX_LIST_ROWS}"
            )
        return context

    def _query_backtest(self, run: Row) -> dict[str, Any]:
        leaderboard = self._fetch_rows(
            f"""select model, {MEAN_METRICS}, count(*) as windows, max(series) as series from scores
            where {RUN_FILTER} group by model order by wql, model""",
            run_id=run["run_id"],
        )
        segments = self._fetch_rows(
            f"""select dimension, segment, {MEAN_METRICS}, max(series) as series from breakdowns
            where {RUN_FILTER} and model = $model and dimension != 'step' and dimension not like 'totals:%'
            group by dimension, segment
            qualify row_number() over (partition by dimension order by max(series) desc, segment) <= {MAX_SEGMENTS}
            order by dimension != 'rate', dimension, segment""",
            run_id=run["run_id"],
            model=leaderboard[0]["model"],
        )
        probabilistic_models = [row["model"] for row in leaderboard if row["model"] != "seasonal-naive-point"]
        totals = self._fetch_rows(
            f"""select model, dimension, segment, {MEAN_METRICS}, max(series) as series from breakdowns
            where {RUN_FILTER} and model = $model and dimension like 'totals:%' group by model, dimension, segment
            order by max(series) desc, dimension, segment::int""",
            run_id=run["run_id"],
            model=probabilistic_models[0] if probabilistic_models else None,
        )
        worst_misses = self._fetch_rows(
            f"""from worst_misses where {RUN_FILTER} qualify origin = max(origin) over ()
            order by weight desc, series, period""",
            run_id=run["run_id"],
        )
        return {
            "backtest": run,
            "leaderboard": leaderboard,
            "segments": segments,
            "totals": totals,
            "worst_misses": worst_misses,
        }

    def _query_forecast(self, run: Row, previous_run: Row | None = None) -> dict[str, Any]:
        origin = run["origin"]
        top_sellers = self._fetch_rows(
            f"from top_sellers where {ORIGIN_FILTER} order by weight desc, series, period", origin=origin
        )
        skipped_columns = self.connection.table("skipped").columns
        keys = ", ".join(quote_identifier(name) for name in skipped_columns[: skipped_columns.index("reason")])
        skipped = self._fetch_rows(
            f"""select reason, count(*) as series, min(concat_ws(', ', {keys})) as example from skipped
            where {ORIGIN_FILTER} group by 1 order by 2 desc""",
            origin=origin,
        )
        return {
            "forecast": run,
            "top_sellers": top_sellers,
            "skipped": skipped,
            "previous_forecast": previous_run,
            "changes": self._query_largest_changes(origin, previous_run["origin"]) if previous_run else [],
        }

    def _query_largest_changes(self, origin: object, previous_origin: object) -> list[Row]:
        """Returns the series whose mean changed most, summed over the periods that both origins forecast."""
        columns = [
            name for name in self.connection.table("forecasts").columns if not QUANTILE_COLUMN_PATTERN.fullmatch(name)
        ]
        *key_columns, time_column = [quote_identifier(name) for name in columns[: columns.index("step")]]
        keys = ", ".join(key_columns)
        return self._fetch_rows(
            f"""with both_runs as (
                select row({keys}) as id, concat_ws(', ', {keys}) as series, {time_column} as period, mean, origin
                from forecasts where job = $job and origin in ($origin, $previous_origin)
            )
            select any_value(previous.series) as series,
                sum(previous.mean) as previous_total, sum(latest.mean) as latest_total
            from both_runs as previous join both_runs as latest using (id, period)
            where previous.origin = $previous_origin and latest.origin = $origin
            group by id order by abs(sum(latest.mean) - sum(previous.mean)) desc, 1 limit {MAX_LIST_ROWS}""",
            origin=origin,
            previous_origin=previous_origin,
        )

    def _fetch_rows(self, query: str, **parameters: object) -> list[Row]:
        """Runs `query` with `$job` and `parameters` bound."""
        table = self.connection.sql(query, params={"job": self.job, **parameters}).to_arrow_table()
        return list(table.to_pylist())
