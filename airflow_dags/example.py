"""An Airflow DAG file. Copy it into your DAG directory, and describe your catalog; see docs/operations.md."""

from airflow_dags.catalog import Catalog

demand = Catalog(
    name="demand",
    job="/opt/chronos-dist/conf/nightly.yaml",
    output="s3://lake/demand",
    timezone="Europe/Berlin",
)
globals().update(demand.dags())
