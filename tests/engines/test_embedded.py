"""The embedded Ray instance that a job starts when no cluster is available."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from chronos_dist.models.checkpoint import find_checkpoint
from chronos_dist.runs.run import MIN_OPERATIONS_FOR_RAY
from tests.operations.support import write_job_file
from tests.support import BOLT, CHRONOS_2, ROOT, make_job, make_sales, read_output_table, run_cli

ENABLE_LOOPBACK_AND_EXEC = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP, IFF_RUNNING = 0x8914, 0x1, 0x40
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP | IFF_RUNNING))
os.execvp(sys.argv[1], sys.argv[1:])
"""


@pytest.fixture
def job_path(tmp_path):
    return write_job_file(tmp_path, make_job(tmp_path, make_sales(item_count=600)))


@pytest.mark.parametrize(("model_name", "series_per_second"), [(BOLT, 2129), (CHRONOS_2, 138)])
def test_ray_threshold_is_about_one_minute_of_inference(model_name, series_per_second):
    """The throughputs are those in docs/performance.md."""
    operations_per_second = find_checkpoint(model_name).estimate_operations(512, 1, 28, 20) * series_per_second
    assert 30 < MIN_OPERATIONS_FOR_RAY / operations_per_second < 90


def test_more_actors_than_cpus_do_not_deadlock(job_path, tmp_path):
    environment = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
    result = run_cli("forecast", job_path, "engine.actors=2", env=environment)
    assert result.returncode == 0, result.stderr
    assert "engine   ray" in result.stdout
    assert len(read_output_table(tmp_path / "out")) == 4200


@pytest.mark.long
def test_embedded_ray_uses_only_loopback_and_writes_nothing_to_the_home_directory(job_path, tmp_path, bolt):
    """The network namespace has only a loopback interface, so an outbound connection is traced but cannot leave."""
    if not shutil.which("strace") or subprocess.run(["unshare", "-rn", "true"], check=False).returncode:
        pytest.skip("requires strace and network namespaces")
    home = tmp_path / "home"
    home.mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    environment["HOME"] = str(home)
    unshare = ["unshare", "-rn", sys.executable, "-c", ENABLE_LOOPBACK_AND_EXEC]
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto", "-o", tmp_path / "trace"]
    overrides = ["engine.kind=ray", f"model.name={bolt.source.fetch_directory()}"]
    command = [*unshare, *strace, sys.executable, ROOT / "jobs/forecast.py", job_path, *overrides]
    subprocess.run(command, env=environment, check=True, timeout=200)
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]*)"', (tmp_path / "trace").read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not list(home.iterdir())
