"""Completion markers, which let a rerun of the same work reuse the tasks that an earlier run finished.

A run copies what it reuses and never writes in another run's directory, so concurrent runs need no lock.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from chronos_dist.storage.location import Location
from chronos_dist.storage.staging_directory import STAGING_DIRECTORY

MARKER_DIRECTORY = "done"


def compute_fingerprint(*values: object) -> str:
    with np.printoptions(threshold=2**62, floatmode="unique"):
        return hashlib.sha256(repr((version("chronos-dist"), *values)).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class MarkerStore[Marker]:
    marker_type: type[Marker]
    staging_directory: Location
    fingerprint: str  # of everything that the results of the tasks depend on
    earlier_directories: tuple[Location, ...]  # of the other runs that have markers with this fingerprint

    @classmethod
    def open(cls, marker_type: type[Marker], staging_directory: Location, fingerprint: str) -> "MarkerStore[Marker]":
        earlier_directories = []
        if staging_directory.parent.basename == STAGING_DIRECTORY:
            for directory in staging_directory.parent.list_directories():
                if directory != staging_directory and (directory / MARKER_DIRECTORY / fingerprint).exists():
                    earlier_directories.append(directory)
        return cls(marker_type, staging_directory, fingerprint, tuple(earlier_directories))

    def save(self, task_name: str, marker: Marker) -> None:
        content = TypeAdapter(self.marker_type).dump_json(marker)
        (self.staging_directory / MARKER_DIRECTORY / self.fingerprint / task_name).write(content)

    def load_completed_task[Result](
        self, task_name: str, copy_result: Callable[[Location, Marker], Result]
    ) -> Result | None:
        """Calls `copy_result` with the staging directory and the marker of a run that completed the task, if any."""
        for directory in self.earlier_directories:
            # That run did not complete the task, or its files were since deleted, or a crash truncated them.
            with suppress(FileNotFoundError, ValidationError, pa.ArrowInvalid):
                content = (directory / MARKER_DIRECTORY / self.fingerprint / task_name).read()
                return copy_result(directory, TypeAdapter(self.marker_type).validate_json(content))
        return None
