"""The versions of a trained model, and its `production` alias.

The Delta table `aliases` is a log of promote and rollback events. Replaying it gives a stack of version numbers, whose
top is the production version.
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import pyarrow as pa

from chronos_dist.errors import InputError
from chronos_dist.registry.store import Registry, Version, to_datetime
from chronos_dist.storage.tables import OutputTable, build_single_row_table, read_all_rows
from chronos_dist.storage.types import TIMESTAMP

MODEL_ARTIFACT_TYPE = "model"
PRODUCTION_ALIAS = "production"
EVENT_SCHEMA = pa.schema(
    {"name": pa.string(), "event": pa.int64(), "action": pa.string(), "version": pa.int64(), "changed_at": TIMESTAMP}
)


class ProductionChangedError(Exception):
    """The production version is not the one that a conditional promotion expected."""


@dataclass(frozen=True)
class ModelHistory:
    registry: Registry
    name: str

    def read_versions(self) -> dict[int, Version]:
        """Returns the model's versions by number."""
        return {version.number: version for version in self.registry.list_versions(MODEL_ARTIFACT_TYPE, self.name)}

    def get_version(self, number: int) -> Version:
        versions_by_number = self.read_versions()
        if number not in versions_by_number:
            raise InputError(
                f"model '{self.name}' has no version {number} in {self.registry.directory}. "
                "See chronos-dist models list."
            )
        return versions_by_number[number]

    def read_promotion_stack(self) -> list[int]:
        """Returns the numbers of the promoted versions. The last one is in production."""
        delta_table = self._event_table.open()
        if delta_table is None:
            return []
        return _replay_events(self._select_events(read_all_rows(delta_table)))

    def get_production_version(self, origin: date | None = None) -> Version | None:
        """Returns the last promoted version, among those whose training data end by `origin` if that is set."""
        promotion_stack = self.read_promotion_stack()
        versions_by_number = self.read_versions()
        for number in reversed(promotion_stack):
            candidate = versions_by_number[number]
            if origin is None or candidate.data_end <= to_datetime(origin):
                return candidate
        return None

    def promote(self, number: int) -> None:
        self.get_version(number)  # raises if the version does not exist
        self._append_event("promote", number)

    def promote_if_unchanged(self, expected_version: Version | None, number: int) -> bool:
        """Promotes version `number` only if `expected_version` is still in production, and returns whether it did."""
        expected_top = [] if expected_version is None else [expected_version.number]
        try:
            self._append_event("promote", number, expected_top)
        except ProductionChangedError:
            return False
        return True

    def roll_back(self) -> None:
        self._append_event("rollback", None)

    @property
    def _event_table(self) -> OutputTable:
        return OutputTable(self.registry.directory / "aliases")

    def _select_events(self, rows: pa.Table) -> list[dict[str, Any]]:
        """Returns this model's events, oldest first."""
        return [row for row in rows.sort_by("event").to_pylist() if row["name"] == self.name]

    def _append_event(self, action: str, number: int | None, expected_top: list[int] | None = None) -> None:
        """Appends an event. If `expected_top` is set, it must equal the top of the stack: `[]` for an empty stack."""

        def build_event_row(existing_rows: pa.Table) -> pa.Table:
            events = self._select_events(existing_rows)
            promotion_stack = _replay_events(events)
            if expected_top is not None and promotion_stack[-1:] != expected_top:
                raise ProductionChangedError
            if action == "rollback" and len(promotion_stack) < 2:
                raise InputError(
                    f"model '{self.name}' has no earlier promotion to roll back to. Promote another version."
                )
            return build_single_row_table((self.name, len(events) + 1, action, number, datetime.now(UTC)), EVENT_SCHEMA)

        self._event_table.append_serializable(EVENT_SCHEMA, build_event_row)


def _replay_events(events: list[dict[str, Any]]) -> list[int]:
    """Returns the promotion stack. A promotion moves its version to the top, and a rollback removes the top."""
    stack: list[int] = []
    for event in events:
        if event["action"] == "rollback":
            stack = stack[:-1]
        else:
            stack = [number for number in stack if number != event["version"]]
            stack.append(event["version"])
    return stack
