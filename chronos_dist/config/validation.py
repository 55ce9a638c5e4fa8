"""Validates settings, and reports the first error in one short message without pydantic's terms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from chronos_dist.config.schema import Setting
from chronos_dist.errors import (
    InputError,
    describe_value,
    find_nearest_name,
    format_choices,
    sanitize_text,
    truncate_text,
)

MAX_MESSAGE_LENGTH = 300
TYPO_SIMILARITY = 0.85  # a name this similar in the same section is preferred to an equal name in another section
UNKNOWN_SETTING_ERRORS = ("extra_forbidden", "unexpected_keyword_argument", "invalid_key")
# By the prefix of pydantic's error type; the first match applies. The placeholders are keys of the error's context.
EXPECTED_VALUES = {
    "literal_error": "{expected}",
    "greater_than_equal": "at least {ge:g}",
    "greater_than": "greater than {gt:g}",
    "less_than_equal": "at most {le:g}",
    "less_than": "less than {lt:g}",
    "finite_number": "a finite number",
    "int_": "an integer",
    "float_": "a number",
    "bool_": "true or false",
    "string_too_short": "a non-empty string",
    "too_short": "non-empty",
    "string_unicode": "valid Unicode",
    "string_": "a string",
    "tuple_": "a list",
    "dict_": "a mapping",
    "date": "a date or time such as 2024-01-31T02:00",
}


def validate_settings[Settings: BaseModel](settings_class: type[Settings], document: Mapping[str, Any]) -> Settings:
    """Returns `document` as an instance of `settings_class`, or raises InputError that names the invalid setting."""
    try:
        return settings_class.model_validate(document)
    except ValidationError as error:
        formatter = _ErrorFormatter(Setting("", settings_class), getattr(settings_class, "keyword_arguments", ()))
        message = formatter.format_first_error(error.errors(include_url=False))
        raise InputError(truncate_text(message, MAX_MESSAGE_LENGTH)) from None
    except UnicodeEncodeError as error:  # pydantic can't wrap a validator's message that quotes undecodable bytes
        raise InputError(sanitize_text(error.object, MAX_MESSAGE_LENGTH)) from None


@dataclass(frozen=True)
class _ErrorFormatter:
    root: Setting
    keyword_arguments: tuple[str, ...]  # see ForecastSpec.keyword_arguments

    def format_first_error(self, errors: Sequence[ErrorDetails]) -> str:
        # An unknown name takes precedence, because a misspelling often causes another setting to be missing.
        for error in errors:
            if error["type"] in UNKNOWN_SETTING_ERRORS:
                return self._format_unknown_setting(error)
        error = errors[0]
        if error["type"] == "missing":
            return self._format_missing_settings(errors)
        setting = self.root.find_descendant(error["loc"])
        name = self._format_name(setting)
        if error["type"] == "value_error":
            reason = _sanitize_quoted_values(str(error["ctx"]["error"]), error["input"])
            return f"{name}: {reason}" if reason.endswith((".", "?")) else f"{name}: {reason}."
        children = setting.get_children()
        if children:
            example = children.get("name") or next(iter(children.values()))
            return f"{name} is a section, not a value. Set one of its settings, such as {example.name}."
        expected = self._describe_expected_values(setting, errors)
        return f"{name} must be {expected}, not {describe_value(error['input'])}."

    def _format_name(self, setting: Setting) -> str:
        if self.keyword_arguments:
            return setting.name.removeprefix("input.").removeprefix("engine.")
        return setting.name

    def _format_unknown_setting(self, error: ErrorDetails) -> str:
        section = self.root.find_descendant(error["loc"][:-1])
        key = str(error["loc"][-1])
        return f"unknown setting '{self._format_name(section.make_child(key))}'. {self._suggest_setting(section, key)}"

    def _suggest_setting(self, section: Setting, key: str) -> str:
        choices = list(section.get_children())
        if self.keyword_arguments and section.name == "input":
            choices.extend(self.keyword_arguments)
        if "." in key and key.partition(".")[0] in choices:
            return "Write it as nested sections; dotted names are valid only in overrides."

        if not self.keyword_arguments and find_nearest_name(key, choices, TYPO_SIMILARITY) is None:
            for setting in (*section.list_descendants(), *self.root.list_descendants()):
                if setting.name.rpartition(".")[2] == key:
                    return f"Did you mean '{setting.name}'?"

        nearest_key = find_nearest_name(key, choices)
        if nearest_key is None:
            return format_choices(choices)
        return f"Did you mean '{self._format_name(section.make_child(nearest_key))}'?"

    def _format_missing_settings(self, errors: Sequence[ErrorDetails]) -> str:
        """Name the missing settings of the first error's section."""
        section_location = errors[0]["loc"][:-1]
        names = []
        for error in errors:
            if error["type"] == "missing" and error["loc"][:-1] == section_location:
                names.append(self._format_name(self.root.find_descendant(error["loc"])))
        if self.keyword_arguments:
            return f"missing required arguments: {', '.join(names)}."
        return f"the job needs {', '.join(names)}. Set each in the job file, or as key=value."

    def _describe_expected_values(self, setting: Setting, errors: Sequence[ErrorDetails]) -> str:
        """Joins the leading errors that concern `setting`: pydantic reports one for each member of a union."""
        descriptions = []
        for error in errors:
            if self.root.find_descendant(error["loc"]).name != setting.name:
                break
            descriptions.append(_describe_expected_value(error))
        return " or ".join(dict.fromkeys(descriptions))


def _describe_expected_value(error: ErrorDetails) -> str:
    for type_prefix, template in EXPECTED_VALUES.items():
        if error["type"].startswith(type_prefix):
            return template.format_map(error.get("ctx", {}))
    return "a value of its documented type"


def _sanitize_quoted_values(message: str, value: object) -> str:
    """Shortens or redacts each string of `value` that a validator has quoted in its `message`."""
    # Longest first, so that a string is replaced before any of its substrings.
    for text in sorted(set(_iterate_strings(value)), key=len, reverse=True):
        sanitized_text = sanitize_text(text)
        if sanitized_text != text:
            message = message.replace(text, sanitized_text).replace(repr(text)[1:-1], sanitized_text)
    return message


def _iterate_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from _iterate_strings(list(value.values()))
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from _iterate_strings(item)
