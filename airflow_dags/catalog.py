"""A catalog's three DAGs: nightly forecasts, weekly training and maintenance."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, Asset, CronTriggerTimetable, chain

from airflow_dags.operators import ChronosOperator

# Fails unless each job's latest forecasts have exactly the row count of their recorded run.
COMPLETE_RUNS_QUERY = """
select job, published.origin, n as forecast_rows,
    if(n = forecast_rows, 'whole', error('the forecasts of job ' || job || ' differ from runs')) as state
from (select job, origin, run_id, count(*) as n from latest_forecasts group by all) as published
left join runs using (job, run_id)
"""


@dataclass(frozen=True)
class Catalog:
    name: str
    job: str  # the job file, as a path on the Ray cluster
    output: str
    timezone: str  # of the schedules, and of the catalog's periods
    nightly: str = "0 2 * * *"
    weekly: str | None = "0 12 * * 0"  # None: no training
    maintenance: str = "0 18 * * 6"
    wait_hours: float = 6  # for the day's data
    keep_days: int | None = None  # None keeps every forecast
    settings: tuple[str, ...] = ()  # additional key=value overrides for the job
    operator: dict[str, Any] = field(default_factory=dict)  # conn_id, runtime_env, deferrable, retries and so on

    @property
    def forecasts(self) -> Asset:
        return Asset(f"{self.name}_forecasts")

    def dags(self) -> dict[str, DAG]:
        """Returns the catalog's DAGs by id."""
        dags = [self._build_nightly_dag(), self._build_maintenance_dag()]
        if self.weekly:
            dags.append(self._build_weekly_dag(self.weekly))
        return {dag.dag_id: dag for dag in dags}

    def _build_nightly_dag(self) -> DAG:
        with self._create_dag("nightly", self.nightly) as dag:
            chain(
                self._create_wait_task(),
                self._create_job_task("forecast", "forecast"),
                ChronosOperator(
                    task_id="check", arguments=["sql", self.output, COMPLETE_RUNS_QUERY], outlets=[self.forecasts]
                ),
                self._create_job_task("score", "score", dated=False),  # a backfill is also scored on all sales
                ChronosOperator(task_id="report", arguments=["report", self.output]),
            )
        return dag

    def _build_weekly_dag(self, schedule: str) -> DAG:
        with self._create_dag("weekly", schedule) as dag:
            chain(
                self._create_wait_task("--data-only"),  # the model that is about to be trained may not exist yet
                self._create_job_task("train_gate_promote", "train"),
            )
        return dag

    def _build_maintenance_dag(self) -> DAG:
        retention = [] if self.keep_days is None else [f"keep_days={self.keep_days}"]
        with self._create_dag("maintenance", self.maintenance) as dag:
            ChronosOperator(task_id="maintain", arguments=["maintain", self.output, *retention])
        return dag

    def _create_dag(self, suffix: str, schedule: str) -> DAG:
        # This timetable's logical date is the time of the run itself, regardless of the installation's default.
        return DAG(
            f"{self.name}_{suffix}",
            schedule=CronTriggerTimetable(schedule, timezone=self.timezone),
            catchup=False,
            max_active_runs=1,
            default_args={"retries": 2, "retry_delay": timedelta(minutes=5), **self.operator},
            tags={"chronos-dist"},
        )

    def _create_wait_task(self, *options: str) -> ChronosOperator:
        return self._create_job_task("wait_for_data", "check", f"--wait={self.wait_hours * 3600:g}", *options)

    def _create_job_task(self, task_id: str, *command: str, dated: bool = True) -> ChronosOperator:
        settings = [f"output.path={self.output}", f"input.timezone={self.timezone}", *self.settings]
        return ChronosOperator(task_id=task_id, arguments=[*command, self.job, *settings], dated=dated)
