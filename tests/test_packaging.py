import ast
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
REQUIREMENTS = {"core": PROJECT["dependencies"], **PROJECT["optional-dependencies"]}
# For each source directory, the groups of REQUIREMENTS that it may import from.
ALLOWED_GROUPS = {
    "chronos_dist": ["core", "chronos", "spark", "stats"],
    "airflow_dags": ["airflow"],
    "jobs": [],
    "benchmarks": ["core", "benchmarks"],
    "tests": ["core", "dev", "compat"],
}
DISTRIBUTION_OF_MODULE = {
    "airflow": "apache-airflow",
    "chronos": "chronos-forecasting",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}
# Commands, plugins and servers, which no source file imports.
NOT_IMPORTED = {
    "spark": {"delta-spark"},
    "dev": {"build", "flask", "flask-cors", "import-linter", "mypy", "pytest-xdist", "ruff", "types-pyyaml"},
    "compat": {"pysail", "pyspark-client"},
}
PIP_INSTALL = ("env/bin/pip", "install", "--quiet", "--no-compile", "-c", ROOT / "constraints.txt")
LOAD_EXAMPLE_DAGS = """
import sys
from importlib.util import find_spec
from airflow.dag_processing.dagbag import DagBag

assert not find_spec("torch") and not find_spec("ray")
example = find_spec("airflow_dags.example").origin
assert example.startswith(sys.prefix), example
bag = DagBag(example)
assert not bag.import_errors, bag.import_errors
print(*sorted(bag.dags))
"""


def find_imported_distributions(directory):
    modules = set()
    for path in (ROOT / directory).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    third_party = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - ALLOWED_GROUPS.keys()
    return {canonicalize_name(DISTRIBUTION_OF_MODULE.get(module, module)) for module in third_party}


def find_declared_distributions(groups, follow_extras):
    names = set()
    for requirement in (Requirement(line) for group in groups for line in REQUIREMENTS[group]):
        if requirement.name != PROJECT["name"]:
            names.add(canonicalize_name(requirement.name))
        elif follow_extras:
            names |= find_declared_distributions(requirement.extras, follow_extras)
    return names


def run_command(directory, *command, **variables):
    environment = os.environ | variables
    return subprocess.run(command, cwd=directory, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_command(directory, sys.executable, "-m", "build", "--wheel", "--outdir", directory, ROOT)
    return next(directory.glob("*.whl"))


@pytest.mark.parametrize("directory", ALLOWED_GROUPS)
def test_every_import_is_declared(directory):
    declared = find_declared_distributions(ALLOWED_GROUPS[directory], follow_extras=True)
    assert find_imported_distributions(directory) - declared == set()


@pytest.mark.parametrize("group", REQUIREMENTS)
def test_every_dependency_is_imported(group):
    directory = next(directory for directory, groups in ALLOWED_GROUPS.items() if group in groups)
    unused = find_declared_distributions([group], follow_extras=False) - find_imported_distributions(directory)
    assert unused == NOT_IMPORTED.get(group, set())


def test_project_and_dockerfile_require_the_version_in_the_python_version_file():
    version = (ROOT / ".python-version").read_text().strip()
    assert PROJECT["requires-python"] == f"=={version}.*"
    assert f"FROM python:{version}-" in (ROOT / "deploy/Dockerfile").read_text()


@pytest.mark.parametrize(("has_stale_venv", "remedy"), [(False, "uv python install"), (True, "rm -rf .venv")])
def test_make_reports_a_wrong_python_version_in_one_line(has_stale_venv, remedy, tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (python := tmp_path / ".venv/bin/python").parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\necho Python 3.11.7\n")
    python.chmod(0o755)
    if has_stale_venv:
        for name in ("pyvenv.cfg", "bin/pip", "installed"):
            (tmp_path / ".venv" / name).touch()
    result = subprocess.run(["make", "demo", f"PYTHON={python}"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert [remedy in line for line in result.stderr.splitlines()] == [True]


@pytest.mark.long
@pytest.mark.parametrize("source_type", ["wheel", "git"])
def test_an_install_runs_the_demo_outside_the_checkout(source_type, wheel, tmp_path):
    run_command(tmp_path, sys.executable, "-m", "venv", "env")
    run_command(tmp_path, *PIP_INSTALL, wheel if source_type == "wheel" else f"git+{ROOT.as_uri()}")
    assert "Forecast 500 of 500 series" in run_command(tmp_path, "env/bin/chronos-dist", "demo")


@pytest.mark.long
def test_airflow_loads_the_example_dags_from_the_wheel_without_torch(wheel, tmp_path):
    run_command(tmp_path, sys.executable, "-m", "venv", "env")
    run_command(tmp_path, *PIP_INSTALL, *REQUIREMENTS["airflow"])
    run_command(tmp_path, *PIP_INSTALL, "--no-deps", wheel)
    output = run_command(tmp_path, "env/bin/python", "-I", "-c", LOAD_EXAMPLE_DAGS, AIRFLOW_HOME=str(tmp_path))
    assert output.splitlines()[-1] == "demand_maintenance demand_nightly demand_weekly"
