"""Stores an ensemble's fitted weights and calibration in the registry, as `fit.json`, and loads them."""

import json
import shlex
from dataclasses import asdict
from datetime import date
from typing import Any

import numpy as np

from chronos_dist.config import Job
from chronos_dist.config.models import AUTO, ModelSettings
from chronos_dist.distribution.calibration import Calibration
from chronos_dist.errors import InputError
from chronos_dist.inference.ensemble import Ensemble, EnsembleMember
from chronos_dist.inference.resolver import ModelResolver
from chronos_dist.models.checkpoint import DEFAULT_CONTEXT_LENGTH, Checkpoint
from chronos_dist.registry.store import Registry, Version, to_datetime

FIT_KIND = "fit"
FIT_FILE = "fit.json"
FIT_FORMAT = 1
SIGNATURE_INPUT_SETTINGS = ("keys", "target", "known", "past", "holidays", "where")


def list_member_settings(settings: ModelSettings) -> list[ModelSettings]:
    if settings.name == AUTO:
        return [settings.apply_candidate(candidate) for candidate in settings.candidates]
    return [settings]


def save_fit(
    registry: Registry, job: Job, settings: ModelSettings, ensemble: Ensemble, data_end: date, lineage: dict[str, Any]
) -> int:
    """Returns the version number of the new fit."""
    members = []
    for member in ensemble.members:
        members.append([member.source.name, member.source.revision, member.context, member.log_transform])
    content = {
        "format": FIT_FORMAT,
        "members": members,
        "weights": ensemble.weights,
        "calibration": None if ensemble.calibration is None else asdict(ensemble.calibration),
    }
    files = {FIT_FILE: json.dumps(content, default=np.ndarray.tolist).encode()}
    return registry.add_version(
        FIT_KIND, job.name, data_end, {"fits": _build_signature(job, settings), **lineage}, files
    )


def find_latest_fit(job: Job, resolver: ModelResolver) -> Version:
    """Returns the fit of the job's model settings whose data end latest, but not after the origin."""
    origin = resolver.origin
    signature = _build_signature(job, job.model)
    candidates = []
    for version in resolver.registry.list_versions(FIT_KIND, job.name):
        if version.lineage["fits"] != signature:
            continue
        if origin is None or (version.data_end <= to_datetime(origin) and version.lineage["freq"] == resolver.freq):
            candidates.append(version)
    if candidates:
        return max(candidates, key=lambda version: (version.data_end, version.number))

    setting = "model.name: auto" if job.model.name == AUTO else "model.calibrate"
    problem = f"{setting} needs a fit, and job '{job.name}' has none for these model and input settings"
    command = "chronos-dist backtest JOB.yaml"
    if origin is not None:
        problem += f" at or before {origin}"
        command += " " + shlex.quote(f"origin={origin}")
    raise InputError(f"{problem}. Run this first: {command}")


def load_fit(name: str, version: Version, resolver: ModelResolver) -> Ensemble:
    """Returns the ensemble of the members that have weight, at the revisions that were fitted."""
    content = json.loads((version.directory / FIT_FILE).read())
    weights = None
    member_indices = [0]
    if content["weights"] is not None:
        all_weights = np.array(content["weights"])
        member_indices = np.flatnonzero(all_weights.any(axis=0)).tolist()
        weights = all_weights[:, member_indices]

    members = []
    for index in member_indices:
        model_name, revision, context, log_transform = content["members"][index]
        source = resolver.resolve_model(model_name, revision)
        if isinstance(source, Checkpoint) and source.revision != revision:
            raise InputError(f"model '{model_name}' has changed since it was fitted. Run chronos-dist backtest again.")
        members.append(EnsembleMember(source, context, log_transform))

    calibration = None
    if content["calibration"]:
        calibration = Calibration(**{key: np.array(values) for key, values in content["calibration"].items()})
    return Ensemble(name, tuple(members), weights, calibration)


def _build_signature(job: Job, settings: ModelSettings) -> Any:
    """Returns the settings for which a fit is valid, in the form in which they are read back from JSON."""
    models = []
    for member in list_member_settings(settings):
        models.append([member.name, member.context or DEFAULT_CONTEXT_LENGTH, member.transform])
    signature = {"models": models, "calibrate": settings.calibrate}
    for name in SIGNATURE_INPUT_SETTINGS:
        signature[name] = getattr(job.input, name)
    return json.loads(json.dumps(signature))
