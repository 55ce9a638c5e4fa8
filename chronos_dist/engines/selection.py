"""Selects the engine for each stage of a run, and starts Ray or Spark on first use."""

import os
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from chronos_dist.engines.local import LocalEngine
from chronos_dist.engines.protocol import Engine, EngineSettings
from chronos_dist.engines.ray_cluster import connect_to_ray, has_existing_cluster
from chronos_dist.errors import InputError

if TYPE_CHECKING:
    from chronos_dist.engines.ray_data import RayEngine


class EngineSelector(ExitStack):
    """A context manager that shuts down, on exit, the Ray cluster or Spark session that it started."""

    def __init__(self, settings: EngineSettings) -> None:
        super().__init__()
        if settings.kind == "auto" and "PYSPARK_GATEWAY_PORT" in os.environ:  # set by spark-submit
            settings = replace(settings, kind="spark")
        self._settings = settings
        self._is_ray_embedded: bool | None = None  # None until Ray is connected
        self._spark_session: Any = None

    @property
    def is_spark(self) -> bool:
        return self._settings.kind == "spark"

    @property
    def is_distributed(self) -> bool:
        """Whether workers may run on other machines."""
        return self.is_spark or has_existing_cluster()

    def prefer_cpus(self) -> None:
        """Resolves `gpus_per_actor: auto` to 0, for models that do not benefit from a GPU."""
        if self._settings.gpus_per_actor == "auto":
            self._settings = replace(self._settings, gpus_per_actor=0)

    def select_engine(self, is_large_workload: bool) -> Engine:
        """Returns the configured engine. `auto` starts Ray only for a workload that justifies its startup time."""
        settings = self._settings
        if self.is_spark:
            return self._get_spark_engine()
        if settings.kind == "local":
            return LocalEngine(settings)
        requires_actors = settings.actors != "auto" or settings.use_gpu
        if settings.kind == "ray" or is_large_workload or requires_actors or has_existing_cluster():
            return self.get_ray_engine()
        return LocalEngine(settings)

    def get_ray_engine(self) -> "RayEngine":
        if self._is_ray_embedded is None:
            self._is_ray_embedded = self.enter_context(connect_to_ray())
        from chronos_dist.engines.ray_data import RayEngine  # importing Ray takes a second

        return RayEngine(self._settings, not self._is_ray_embedded)

    def _get_spark_engine(self) -> Engine:
        if find_spec("pyspark") is None:
            raise InputError("engine.kind: spark needs PySpark: pip install 'chronos-dist[spark]'")
        from chronos_dist.engines.spark import SparkEngine, open_spark_session

        if self._spark_session is None:
            self._spark_session = self.enter_context(open_spark_session())
        return SparkEngine(self._spark_session, self._settings)
