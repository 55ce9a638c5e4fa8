"""Spark sessions on the loopback interface. Only one can be open at a time."""

import os
import shutil
import sys
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import psutil
import pytest
from pyspark.sql import SparkSession

from chronos_dist.engines.spark import LOOPBACK_CONFIG
from tests.operations.support import BIN_DIRECTORY, find_free_port, is_listening, kill_process_tree, wait_until

DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}


@contextmanager
def open_spark_session(backend, directory):
    """Yields a session. `backend` is "classic", "connect" (the JVM's Spark Connect server) or "sail"."""
    if backend != "sail" and not shutil.which("java"):
        pytest.skip("requires Java")
    port = find_free_port()
    with patch.dict(os.environ, PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1"), ExitStack() as stack:
        settings = LOOPBACK_CONFIG | {"spark.sql.warehouse.dir": str(directory)}
        if packages := os.environ.get("TEST_DELTA_SPARK"):
            settings |= DELTA_SETTINGS | {"spark.jars.packages": packages}
        builder = SparkSession.builder.master("local[2]").config(map=settings)
        if backend != "classic":
            server = psutil.Popen(_build_server_command(backend, port, settings), cwd=directory)
            stack.callback(kill_process_tree, server)
            wait_until(lambda: is_listening(port), poll_interval=0.2)
            builder = SparkSession.builder.remote(f"sc://127.0.0.1:{port}")
        session = builder.getOrCreate()
        stack.callback(session.stop)
        session.kind = backend
        yield session


def _build_server_command(backend, port, settings):
    if backend == "sail":
        return [sys.executable, "-m", "pysail", "spark", "server", "--ip", "127.0.0.1", "--port", str(port)]
    settings = settings | {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": port}
    options = []
    for name, value in settings.items():
        options += ["--conf", f"{name}={value}"]
    main_class = "org.apache.spark.sql.connect.service.SparkConnectServer"
    return [BIN_DIRECTORY / "spark-submit", "--master", "local[2]", *options, "--class", main_class, "spark-internal"]
