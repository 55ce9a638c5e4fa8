"""Pins each model name to one revision or registry version, so that all workers of a run load the same weights."""

from dataclasses import dataclass, field, replace
from datetime import date, datetime

from chronos_dist.config import Job
from chronos_dist.errors import InputError
from chronos_dist.models.checkpoint import Checkpoint, find_stored_checkpoint
from chronos_dist.models.sources import ModelSource, find_model
from chronos_dist.registry.models import PRODUCTION_ALIAS, ModelHistory
from chronos_dist.registry.store import Registry, Version
from chronos_dist.storage.location import Location

REGISTRY_PREFIX = "registry:"


@dataclass(frozen=True)
class ModelResolver:
    """Until the input is read, `origin` and `freq` are None and the latest registry versions apply."""

    registry_directory: Location | None
    origin: date | None = None
    freq: str | None = None
    _pinned_sources: dict[tuple[str, str | None], ModelSource] = field(default_factory=dict)

    @classmethod
    def from_job(cls, job: Job) -> "ModelResolver":
        if job.registry:
            return cls(Location.parse(job.registry))
        if job.output:
            return cls(Location.parse(job.output.path) / "models")
        return cls(None)

    @property
    def registry(self) -> Registry:
        if self.registry_directory is None:
            raise InputError("registry models and fits are read from the registry. Set output.path or registry.")
        return Registry(self.registry_directory)

    def with_origin(self, origin: date, freq: str) -> "ModelResolver":
        """The copy shares the pinned sources, so a hub model is looked up once per run."""
        return replace(self, origin=origin, freq=freq)

    def resolve_model(self, name: str, revision: str | None = None) -> ModelSource:
        if name.startswith(REGISTRY_PREFIX):
            return load_version_checkpoint(self._resolve_version(name))
        if (name, revision) not in self._pinned_sources:
            self._pinned_sources[name, revision] = find_model(name, revision)
        return self._pinned_sources[name, revision]

    def _resolve_version(self, name: str) -> Version:
        """Parses `registry:NAME[@production|VERSION]`."""
        model_name, _, selector = name.removeprefix(REGISTRY_PREFIX).partition("@")
        history = ModelHistory(self.registry, model_name)
        if selector.isdecimal():
            return history.get_version(int(selector))
        if selector not in ("", PRODUCTION_ALIAS):
            raise InputError(f"in '{name}', the text after @ must be {PRODUCTION_ALIAS} or a version number.")
        if version := history.get_production_version(self.origin):
            return version
        origin_limit = "" if self.origin is None else f" whose data end by {self.origin}"
        raise InputError(
            f"{self.registry_directory} has no promoted version of '{model_name}'{origin_limit}. "
            "Run chronos-dist train, or name a version as in registry:NAME@1."
        )


def load_version_checkpoint(version: Version) -> Checkpoint:
    checkpoint = find_stored_checkpoint(f"{REGISTRY_PREFIX}{version.name}@{version.number}", version.directory)
    learned_until = version.lineage["learned_until"]
    if learned_until is None:  # the model was not trained on the catalog
        return checkpoint
    return replace(checkpoint, learned_until=datetime.fromisoformat(learned_until))
