"""Stores versioned artifacts. A version is a directory of files, and a row in the Delta table `versions`."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from typing import Any

import pyarrow as pa

from chronos_dist.storage.location import Location
from chronos_dist.storage.tables import OutputTable, build_single_row_table, read_all_rows
from chronos_dist.storage.types import TIMESTAMP

VERSION_SCHEMA = pa.schema(
    {
        "kind": pa.string(),
        "name": pa.string(),
        "version": pa.int64(),
        "data_end": TIMESTAMP,
        "created_at": TIMESTAMP,
        "folder": pa.string(),
        "lineage": pa.string(),
    }
)


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    data_end: datetime  # the last period of the training data
    created_at: datetime
    directory: Location
    lineage: dict[str, Any]


def to_datetime(origin: date) -> datetime:
    """Returns a datetime unchanged, and a date as midnight UTC."""
    return origin if isinstance(origin, datetime) else datetime.combine(origin, time(), UTC)


@dataclass(frozen=True)
class Registry:
    directory: Location

    def validate_access(self) -> None:
        """Raises InputError if the registry is inaccessible, or its table is incompatible with this release."""
        self.directory.require_accessible()
        self._version_table.validate_schema(VERSION_SCHEMA)

    def list_names(self, artifact_type: str) -> list[str]:
        delta_table = self._version_table.open()
        if delta_table is None:
            return []
        return sorted({row["name"] for row in read_all_rows(delta_table).to_pylist() if row["kind"] == artifact_type})

    def list_versions(self, artifact_type: str, name: str) -> list[Version]:
        """Returns the artifact's versions, oldest first."""
        delta_table = self._version_table.open()
        if delta_table is None:
            return []
        return self._select_versions(read_all_rows(delta_table), artifact_type, name)

    def add_version(
        self, artifact_type: str, name: str, data_end: date, lineage: Mapping[str, Any], files: Mapping[str, bytes]
    ) -> int:
        """Stores `files` as the artifact's next version, and returns its number."""
        relative_path = f"files/{uuid.uuid4().hex}"
        for file_name, content in files.items():
            (self.directory / relative_path / file_name).write(content)

        def build_version_row(existing_rows: pa.Table) -> pa.Table:
            existing_versions = self._select_versions(existing_rows, artifact_type, name)
            number = 1 + max((version.number for version in existing_versions), default=0)
            created_at = datetime.now(UTC)
            values = (
                artifact_type,
                name,
                number,
                to_datetime(data_end),
                created_at,
                relative_path,
                json.dumps(lineage),
            )
            return build_single_row_table(values, VERSION_SCHEMA)

        version_row = self._version_table.append_serializable(VERSION_SCHEMA, build_version_row)
        return int(version_row["version"][0].as_py())

    @property
    def _version_table(self) -> OutputTable:
        return OutputTable(self.directory / "versions")

    def _select_versions(self, rows: pa.Table, artifact_type: str, name: str) -> list[Version]:
        return [
            Version(
                name,
                row["version"],
                row["data_end"],
                row["created_at"],
                self.directory / row["folder"],
                json.loads(row["lineage"]),
            )
            for row in rows.sort_by("version").to_pylist()
            if row["kind"] == artifact_type and row["name"] == name
        ]
