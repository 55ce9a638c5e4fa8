"""From model settings to the ensembles of a run."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from chronos_dist.config import ForecastSpec, Job
from chronos_dist.config.models import AUTO, ModelSettings
from chronos_dist.errors import InputError
from chronos_dist.inference.ensemble import Ensemble, EnsembleMember, list_distinct_members
from chronos_dist.inference.fits import find_latest_fit, list_member_settings, load_fit
from chronos_dist.inference.model_support import validate_model_support
from chronos_dist.inference.resolver import ModelResolver
from chronos_dist.limits import check_grid
from chronos_dist.models.checkpoint import DEFAULT_CONTEXT_LENGTH
from chronos_dist.models.sources import ANALOG_BASELINE, ModelSource


@dataclass(frozen=True)
class ModelSelection:
    context: int  # the periods of history that are prepared for the models
    ensembles: tuple[Ensemble, ...] = ()
    analog_ensemble: Ensemble | None = None  # for new series, if the job has `new_items`
    notes: tuple[str, ...] = ()

    @property
    def native_level_count(self) -> int:
        """The number of raw values per target and step, over all members."""
        return sum(member.source.native_level_count for member in list_distinct_members(self.ensembles))

    @property
    def model_name(self) -> str:
        """The name of the first ensemble in the output: `auto`, or its model with any registry version resolved."""
        ensemble = self.ensembles[0]
        return AUTO if ensemble.name == AUTO else ensemble.members[0].source.name


type ModelSelector = Callable[[ModelResolver], ModelSelection]


def select_forecast_models(job: Job, resolver: ModelResolver) -> ModelSelection:
    settings = job.model
    if not settings.requires_fit:
        selection = select_single_model(job, settings, resolver)
        return replace(selection, analog_ensemble=build_analog_ensemble(job, resolver))

    if settings.name == AUTO:  # reported before a missing fit, which a backtest could not produce either
        check_grid(job.input.variate_count, get_configured_context(settings), job.horizon)
    version = find_latest_fit(job, resolver)
    ensemble = load_fit(settings.name, version, resolver)
    context = get_context(settings, ensemble)
    # Covariate support is not validated: the fit may have given all weight to members that ignore covariates.
    check_grid(job.input.variate_count, context, job.horizon)
    note = f"applied fit {version.number}, of {' + '.join(member.name for member in ensemble.members)}"
    return ModelSelection(context, (ensemble,), build_analog_ensemble(job, resolver), (note,))


def select_single_model(spec: ForecastSpec, settings: ModelSettings, resolver: ModelResolver) -> ModelSelection:
    return select_ensemble(spec, build_ensemble(settings.name, settings, resolver))


def select_ensemble(spec: ForecastSpec, ensemble: Ensemble) -> ModelSelection:
    """Validates an ensemble of one model against the input."""
    context = ensemble.members[0].context
    check_grid(spec.input.variate_count, context, spec.horizon)
    validate_model_support(ensemble, spec.input)
    return ModelSelection(context, (ensemble,))


def build_ensemble(name: str, settings: ModelSettings, resolver: ModelResolver) -> Ensemble:
    """Returns the ensemble with equal weights and no calibration."""
    members = []
    for member_settings in list_member_settings(settings):
        source = resolver.resolve_model(member_settings.name)
        context = source.resolve_context_length(member_settings.context)
        members.append(EnsembleMember(source, context, log_transform=member_settings.transform == "log"))
    return Ensemble(name, tuple(members))


def build_analog_ensemble(job: Job, resolver: ModelResolver) -> Ensemble | None:
    settings = job.new_items
    if settings is None:
        return None
    sources: list[ModelSource] = []
    if settings.method != "lat-pfn":
        sources.append(ANALOG_BASELINE)
    if settings.method != "analogs" and settings.model is not None:
        source = resolver.resolve_model(settings.model)
        if not source.requires_examples:
            raise InputError(f"new_items.model names '{source.name}', which is not a LaT-PFN. Train one, or remove it.")
        sources.append(source)
    return Ensemble.from_analog_models(*sources)


def get_configured_context(settings: ModelSettings) -> int:
    """Returns the longest context in the settings, before the limits of the checkpoints are applied."""
    return max(member.context or DEFAULT_CONTEXT_LENGTH for member in list_member_settings(settings))


def get_context(settings: ModelSettings, ensemble: Ensemble) -> int:
    """For `auto` the settings decide, since a fitted ensemble lacks the candidates that have no weight."""
    if settings.name == AUTO:
        return get_configured_context(settings)
    return ensemble.members[0].context
