import pytest

from chronos_dist import InputError
from chronos_dist.config import load_job, parse_override
from tests.support import COLUMNS, ROOT

JOB = {"input": {"path": "sales", **COLUMNS}}


def load_with_overrides(*settings):
    return load_job(JOB, dict(map(parse_override, settings)))


@pytest.mark.parametrize("file", sorted((ROOT / "conf").rglob("*.yaml")), ids=lambda file: file.stem)
def test_example_job_is_valid_and_named_after_its_file(file):
    assert load_job(file, {}).name == file.stem


def test_overrides_parse_as_yaml_without_implicit_scalar_conversion():
    job = load_with_overrides(
        "input.keys=[a, b]", "horizon=14", "name=007", "input.holidays=NO", "input.where=a = 'x #1: y'"
    )
    assert (job.input.keys, job.horizon, job.name) == (("a", "b"), 14, "007")
    assert (job.input.holidays, job.input.where) == ("NO", "a = 'x #1: y'")


def test_job_instance_accepts_overrides():
    job = load_with_overrides("origin=2024-01-31")
    assert load_job(job, {"horizon": 3}) == load_with_overrides("origin=2024-01-31", "horizon=3")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("horizn=3", "unknown setting 'horizn'. Did you mean 'horizon'?"),
        ("model.contxt=3", "Did you mean 'model.context'?"),
        ("gaps=zero", "Did you mean 'input.gaps'?"),
        ("input.gaps=fill", "input.gaps must be 'zero' or 'missing', not 'fill'."),
        ("horizon=99999", "from 1 to 2,048"),
        ("quantiles=[10, 90]", "P90 is 0.9"),
        ("origin=yesterday", "latest, per_series or a date"),
        ("engine.actors=0", "actors must be auto, or 1 or more"),
        ("model.samples=0", "samples must be from 1"),
        ("input.holidays=XX", "no holidays are known for 'XX'"),
        ("input.timezone=\udcff", "timezone '\\udcff' is unknown"),
        ("input.known=units", "in both target and known"),
        ("input=null", "input is a section"),
        ("model=naive", "model is a section, not a value. Set one of its settings, such as model.name."),
        ("output.zzz=1", "unknown setting 'output.zzz'. Choose from: path, replace, rename."),
        ("backtest.model=naive", "Did you mean 'backtest.models'?"),
        ("backtest.models=[a, {name: b, contxt: 3}]", "Did you mean 'backtest.models[1].context'?"),
        ("backtest.models=[{name: a, context: 0}]", "backtest.models[0].context must be at least 1, not '0'."),
        ("train.corpora=[{gaps: zero}]", "Did you mean 'train.corpora[0].input.gaps'?"),
        ("train.corpora=[{}, {}]", "the job needs train.corpora[0].input. Set"),
        ("train.scratch.tokens=3", "train.scratch.tokens must be at least 16, not '3'."),
        ("engine.actors=many", "engine.actors must be an integer or 'auto', not 'many'."),
        ("output={path: out, rename: {a: ''}}", "output.rename.a must be a non-empty string, not ''."),
        ("totals.levels=[[a, [b]]]", "totals.levels[0][1] must be a string, not a list."),
    ],
)
def test_invalid_setting_error_names_setting_and_remedy(setting, message):
    with pytest.raises(InputError) as raised:
        load_with_overrides(setting)
    assert message in str(raised.value)


def test_duplicate_key_in_job_file_is_rejected(tmp_path):
    (tmp_path / "job.yaml").write_text("horizon: 1\nhorizon: 2\n")
    with pytest.raises(InputError, match="'horizon' is set twice"):
        load_job(tmp_path / "job.yaml", {})
