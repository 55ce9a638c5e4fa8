"""The set of tables that a forecast job publishes."""

from dataclasses import dataclass

import pyarrow as pa

from chronos_dist.config import Job
from chronos_dist.new_items.forecaster import build_analogs_schema
from chronos_dist.runs.column_names import resolve_job_names
from chronos_dist.runs.examples import build_example_schema
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.result_tables import ResultTables
from chronos_dist.totals.aggregator import TotalsAggregator
from chronos_dist.totals.tables import TotalTables


@dataclass(frozen=True)
class ForecastTables:
    results: ResultTables
    totals: TotalTables | None
    schemas: dict[str, pa.Schema]  # `forecasts` is first, since its commit publishes the run

    @classmethod
    def from_plan(cls, job: Job, plan: RunPlan) -> ForecastTables:
        results = ResultTables.from_plan(plan, resolve_job_names(job), job.quantiles)
        schemas = results.schemas
        if job.new_items:
            schemas["analogs"] = build_analogs_schema(results.key_schema)
        totals = None
        aggregator = TotalsAggregator.from_plan(job, plan)
        if aggregator and job.totals:
            totals = TotalTables(aggregator, job.totals, job.quantiles, tuple(results.key_schema.names))
            schemas |= totals.schemas
        schemas["top_sellers"] = build_example_schema(plan.window.calendar)
        return cls(results, totals, schemas)
