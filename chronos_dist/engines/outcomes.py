"""Returns expected errors from workers as values, because Ray and Spark wrap raised errors in their tracebacks."""

from collections.abc import Callable
from typing import Any

from chronos_dist.errors import InputError

EXPECTED_ERRORS = (InputError, OSError)


def capture_outcome(function: Callable[[Any], Any], task: Any) -> Any:
    """Returns `function(task)`, or the expected error that it raised."""
    try:
        return function(task)
    except EXPECTED_ERRORS as error:
        return error


def unwrap_outcome(outcome: Any) -> Any:
    """Raises `outcome` if it is an expected error, and returns it otherwise."""
    if isinstance(outcome, EXPECTED_ERRORS):
        raise outcome
    return outcome
