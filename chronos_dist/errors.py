"""The errors that are reported without a traceback, and helpers that keep their messages short."""

import difflib
import re
from collections.abc import Iterable, Mapping

MAX_VALUE_LENGTH = 40
MAX_NAME_LENGTH = 80
MAX_CHOICES_LENGTH = 170
REDACTED = "<redacted>"
# A URI, `user:password@host`, or an assignment such as `AccountKey=...` in a connection string.
_CREDENTIAL_PATTERN = re.compile(
    r"://|:[^\s:@]*@|(?:secret|password|pwd|token|key|credentials?|sig|signature)\s*[=:]|bearer\s", re.IGNORECASE
)


class InputError(ValueError):
    """The config or input is invalid. The message names the cause and the remedy; the command exits with 2."""


class RejectedError(InputError):
    """The forecast failed a check against the job's previous forecast, and was not published."""


class RunError(RuntimeError):
    """The job is valid, but this attempt failed for a known reason. The command exits with 1."""


def format_suggestion(name: str, choices: Iterable[str]) -> str:
    """Returns a short sentence that offers the choice nearest to `name`, or lists the choices if none is near."""
    choices = list(choices)
    nearest_name = find_nearest_name(name, choices)
    if nearest_name is None:
        return format_choices(choices)
    return f"Did you mean '{sanitize_text(nearest_name, MAX_NAME_LENGTH)}'?"


def find_nearest_name(name: str, choices: Iterable[str], min_similarity: float = 0.6) -> str | None:
    """Returns the choice most similar to `name`, ignoring case, or None if none reaches `min_similarity`."""
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(name.lower(), choices_by_lowercase, n=1, cutoff=min_similarity)
    return choices_by_lowercase[matches[0]] if matches else None


def format_choices(choices: Iterable[str]) -> str:
    """Returns a sentence that lists as many choices as fit in `MAX_CHOICES_LENGTH`, and counts the rest."""
    unique_choices = list(dict.fromkeys(choices))
    if not unique_choices:
        return "There are none to choose from."
    shown_choices: list[str] = []
    for choice in unique_choices:
        shown_choice = sanitize_text(choice, MAX_NAME_LENGTH)
        if len(", ".join([*shown_choices, shown_choice])) > MAX_CHOICES_LENGTH:
            break
        shown_choices.append(shown_choice)
    omitted_count = len(unique_choices) - len(shown_choices)
    suffix = f" and {omitted_count:,} more" if omitted_count else ""
    return f"Choose from: {', '.join(shown_choices)}{suffix}."


def truncate_text(text: str, max_length: int) -> str:
    """Returns `text` with its middle replaced by an ellipsis if it is longer than `max_length`."""
    if len(text) <= max_length:
        return text
    kept_length = (max_length - len("...")) // 2
    return f"{text[:kept_length]}...{text[-kept_length:]}"


def sanitize_text(text: str, max_length: int = MAX_VALUE_LENGTH) -> str:
    """Returns user-supplied text as one short line, or a placeholder if it may contain a credential."""
    if _CREDENTIAL_PATTERN.search(text):
        return REDACTED
    printable_text = text if text.isprintable() else repr(text)[1:-1]
    return truncate_text(printable_text, max_length)


def describe_value(value: object) -> str:
    """Returns a short description of a user-supplied value. The contents of a container are never shown."""
    if value is None:
        return "null"
    if isinstance(value, str):
        return f"'{sanitize_text(value)}'"
    if isinstance(value, int) and abs(value) >= 10**MAX_VALUE_LENGTH:  # str() raises above 4,300 digits
        return f"an integer of over {MAX_VALUE_LENGTH} digits"
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    return f"a value of type {type(value).__name__}"


def get_first_line(error: BaseException) -> str:
    """Returns a library's error message without the traceback or query plan that follows it."""
    message = str(error).strip() or type(error).__name__
    return message.splitlines()[0].rstrip(".")
