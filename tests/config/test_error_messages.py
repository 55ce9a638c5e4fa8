"""Error messages about settings are short, name the setting, and show neither secrets nor pydantic's internals."""

import copy
import re

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from chronos_dist import InputError
from chronos_dist.config import (
    ForecastSpec,
    FrameJob,
    Job,
    MaintenanceSettings,
    load_job,
    parse_override,
    validate_settings,
)
from chronos_dist.errors import format_suggestion

LAYOUT = {"keys": ["item"], "time": "date", "target": ["units"]}
INPUT = {"path": "sales", **LAYOUT}
VALID_DOCUMENTS = {
    Job: {
        "input": INPUT,
        "output": {"path": "out", "rename": {"item": "sku"}},
        "totals": {"windows": [7], "levels": [["item"]]},
        "new_items": {"items": {"path": "items", "predecessor": {"item": "replaces"}}},
        "backtest": {"models": ["naive", "auto"]},
        "train": {"scratch": {}, "corpora": [{"input": INPUT}]},
    },
    ForecastSpec: {"input": LAYOUT},
    FrameJob: {"input": LAYOUT},
    MaintenanceSettings: {},
}
SECRET = "s3cr3t"
SECRET_VALUES = [
    f"s3://tester:{SECRET}@bucket/path",
    f"abfss://bucket/a b'c\\?sig={SECRET}",
    f"AccountName=shop;AccountKey={SECRET}",
    f"tester:{SECRET}@host",
]
PYDANTIC_INTERNALS = re.compile(
    r"pydantic|Input should|Value error|function-|constrained-|literal\[|tuple\[|\[key\]|Annotated|Field\(|<class"
    r"|chronos_dist|documented type"
)
EXTREME_VALUES = [
    *(None, True, -1, 10**30, float("nan"), "", "a\nb", "x" * 10_000, "9" * 10_000),
    *([], [[]], ["x" * 10_000], list(range(1000)), {"password": SECRET}, [{"password": SECRET}], b"\xff"),
    *SECRET_VALUES,
    SECRET_VALUES,
]


def list_paths(value, path=()):
    """Returns the key path of every section, list item and value below `value`."""
    if isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list):
        children = enumerate(value)
    else:
        return []
    paths = []
    for key, child in children:
        paths += [(*path, key), *list_paths(child, (*path, key))]
    return paths


def get_at_path(document, path):
    for key in path:
        document = document[key]
    return document


FULL_DOCUMENTS = {
    settings_class: validate_settings(settings_class, document).model_dump(mode="json")
    for settings_class, document in VALID_DOCUMENTS.items()
}
SETTINGS = [
    (settings_class, path) for settings_class, document in FULL_DOCUMENTS.items() for path in list_paths(document)
]


def get_error_message(settings_class, path, value):
    """Returns the error for a valid document with `value` at `path`, or None if it is still valid."""
    document = copy.deepcopy(FULL_DOCUMENTS[settings_class])
    get_at_path(document, path[:-1])[path[-1]] = value
    try:
        validate_settings(settings_class, document)
    except InputError as error:
        return str(error)
    return None


def assert_message_is_clean(message):
    assert len(message) <= 300
    assert "\n" not in message
    assert SECRET not in message
    assert not PYDANTIC_INTERNALS.search(message), message


@seed(0)
@settings(max_examples=1000, deadline=None, database=None)
@given(st.sampled_from(SETTINGS), st.sampled_from(EXTREME_VALUES) | st.text() | st.integers() | st.floats())
def test_invalid_value_error_is_clean_and_names_setting(setting, value):
    settings_class, path = setting
    message = get_error_message(settings_class, path, value)
    if message is not None:
        assert_message_is_clean(message)
        # A rule over several settings is reported for their section, which may be another one that depends on this.
        is_section_rule = re.match(r"[\w.\[\]]+: ", message)
        last_key = [key for key in path if isinstance(key, str)][-1]
        assert is_section_rule or last_key in message or message.startswith("unknown setting 'password'"), message


@seed(0)
@settings(max_examples=500, deadline=None, database=None)
@given(
    st.sampled_from([(settings_class, path) for settings_class, path in SETTINGS if isinstance(path[-1], str)]),
    st.sampled_from(["x" * 10_000, 7, *SECRET_VALUES]) | st.text().map("unknown{}".format),
)
def test_unknown_setting_error_is_clean(sibling, key):
    settings_class, path = sibling
    message = get_error_message(settings_class, (*path[:-1], key), SECRET)
    if "rename" in path[:-1] or "predecessor" in path[:-1]:  # mappings, whose keys are not settings
        assert_message_is_clean(message or "")
    else:
        assert_message_is_clean(message)
        assert message.startswith("unknown setting '")
        assert "Did you mean" in message or "Choose from" in message


@pytest.mark.parametrize(
    ("settings_class", "document", "expected"),
    [
        (MaintenanceSettings, {"keep_day": 1}, "unknown setting 'keep_day'. Did you mean 'keep_days'?"),
        (ForecastSpec, {"input": LAYOUT | {"gap": "zero"}}, "unknown setting 'gap'. Did you mean 'gaps'?"),
        (ForecastSpec, {"input": LAYOUT | {"quantile": 1}}, "unknown setting 'quantile'. Did you mean 'quantiles'?"),
        (ForecastSpec, {"input": {"keys": "item"}}, "missing required arguments: time, target."),
        (FrameJob, {"input": LAYOUT, "model": {"sed": 1}}, "unknown setting 'model.sed'. Did you mean 'model.seed'?"),
        (
            Job,
            {"input": INPUT, "model.name": "naive"},
            "unknown setting 'model.name'. Write it as nested sections; dotted names are valid only in overrides.",
        ),
    ],
)
def test_error_names_setting_as_caller_spells_it(settings_class, document, expected):
    with pytest.raises(InputError) as raised:
        validate_settings(settings_class, document)
    assert str(raised.value) == expected


@pytest.mark.parametrize("argument", [SECRET_VALUES[0], "x" * 10_000], ids=["secret", "long"])
def test_malformed_override_and_missing_job_file_errors_are_clean(argument):
    with pytest.raises(InputError, match="is not a setting") as raised:
        parse_override(argument)
    assert_message_is_clean(str(raised.value))
    with pytest.raises(InputError, match="cannot read the job file") as raised:
        load_job(argument, {})
    assert_message_is_clean(str(raised.value))


def test_suggestion_is_short_for_many_or_long_choices():
    columns = [f"column_{index}" for index in range(1000)]
    assert format_suggestion("colunm_999", columns) == "Did you mean 'column_999'?"
    assert re.fullmatch(r"Choose from: column_0, .{,170} and 9\d\d more\.", format_suggestion("price", columns))
    assert len(format_suggestion("price", ["x" * 10_000])) < 200
