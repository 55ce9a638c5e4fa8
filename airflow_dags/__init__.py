"""Airflow 3 DAGs. Every task is a chronos-dist command on a Ray cluster, so Airflow needs neither package."""
