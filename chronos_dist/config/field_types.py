"""Field types that several sections share."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field


def _convert_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, Path) else value


def _wrap_scalar(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Text = Annotated[str, Field(min_length=1), BeforeValidator(_convert_path)]
Count = Annotated[int, Field(ge=1)]
ACCEPT_SCALAR = BeforeValidator(_wrap_scalar)  # a single value is accepted as a list of one
