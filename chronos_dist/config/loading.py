"""Loads a job from a file or a dict, and applies dotted overrides."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from chronos_dist.config.job import Job
from chronos_dist.config.validation import validate_settings
from chronos_dist.errors import InputError, describe_value, get_first_line, sanitize_text

type JobSource = Job | Mapping[str, Any] | str | os.PathLike[str] | None

MAX_PATH_LENGTH = 150
MAX_YAML_PROBLEM_LENGTH = 100


class JobLoader(yaml.SafeLoader):
    """Keeps scalars as strings: YAML 1.1 would read Norway's code NO as false, and the name 007 as 7."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key_node, _ in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                continue
            if key_node.value in seen_keys:
                raise yaml.YAMLError(f"{describe_value(key_node.value)} is set twice")
            seen_keys.add(key_node.value)
        return super().construct_mapping(node, deep)


JobLoader.yaml_implicit_resolvers = {
    first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
JobLoader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("(?i)(true|false)$"), list("tTfF"))


def load_job(source: JobSource, overrides: Mapping[str, Any]) -> Job:
    """Returns the validated job, after applying `overrides`, whose names may be dotted."""
    if isinstance(source, Job):
        document = source.model_dump()
    elif source is None or isinstance(source, Mapping):
        document = dict(source or {})
    else:
        document = {"name": Path(source).stem} | _read_job_file(source)
    for name, value in overrides.items():
        document = _apply_override(document, name.split("."), value)
    return validate_settings(Job, document)


def parse_override(argument: str) -> tuple[str, Any]:
    """Returns the name and the YAML value of a `key=value` argument."""
    name, separator, text = argument.partition("=")
    if not separator or not name:
        raise InputError(
            f"{describe_value(argument)} is not a setting. After the job file, pass settings as key=value."
        )
    try:
        value = yaml.load(text, JobLoader)
    except yaml.YAMLError, RecursionError:
        return name, text
    # Unquoted text is kept verbatim, because YAML would truncate a path or a condition at ' #' or split it at ': '.
    if isinstance(value, str | dict) and not text.startswith(("'", '"', "{")):
        return name, text
    return name, value


def _read_job_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    shown_path = sanitize_text(os.fspath(path), MAX_PATH_LENGTH)
    try:
        document = yaml.load(Path(path).read_bytes(), JobLoader)
    except OSError as error:
        raise InputError(f"cannot read the job file {shown_path}: {error.strerror}. Check the path.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{shown_path} is not valid YAML: {_describe_yaml_error(error)}. Correct it.") from None
    if not isinstance(document, dict):
        raise InputError(f"{shown_path} is not a job. It must contain settings such as input, horizon and output.")
    return document


def _describe_yaml_error(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        problem = sanitize_text(str(error.problem), MAX_YAML_PROBLEM_LENGTH)
        return f"{problem} on line {error.problem_mark.line + 1}"
    return get_first_line(error)


def _apply_override(current_value: Any, key_path: list[str], new_value: Any) -> Any:
    """Returns a copy of `current_value` with `new_value` at `key_path`. Two mappings are merged, one level deep."""
    if key_path:
        section = current_value if isinstance(current_value, Mapping) else {}
        key = key_path[0]
        return {**section, key: _apply_override(section.get(key), key_path[1:], new_value)}
    if isinstance(current_value, Mapping) and isinstance(new_value, Mapping):
        return {**current_value, **new_value}
    return new_value
