"""Checks that a model supports a job's inputs."""

from chronos_dist.errors import InputError
from chronos_dist.inference.ensemble import Ensemble
from chronos_dist.models.checkpoint import DEFAULT_MODEL
from chronos_dist.models.sources import ModelSource
from chronos_dist.series.layout import Layout


def list_unused_covariates(ensemble: Ensemble, layout: Layout) -> list[str]:
    """Returns the job's covariates if no member of the ensemble accepts covariates."""
    if any(member.source.supports_covariates for member in ensemble.members):
        return []
    covariates = list(layout.covariates)
    if layout.holidays:
        covariates.append("holidays")
    return covariates


def require_history_model(source: ModelSource) -> None:
    if source.requires_examples:
        raise InputError(
            f"model '{source.name}' is a LaT-PFN, which forecasts from analogs. Name it in a job's new_items.model."
        )


def validate_model_support(ensemble: Ensemble, layout: Layout) -> None:
    for member in ensemble.members:
        require_history_model(member.source)
    if unused_covariates := list_unused_covariates(ensemble, layout):
        raise InputError(
            f"model '{ensemble.name}' can't use covariates, and the job gives {', '.join(unused_covariates)}. "
            f"Use {DEFAULT_MODEL}, or remove input.known, input.past and input.holidays."
        )
