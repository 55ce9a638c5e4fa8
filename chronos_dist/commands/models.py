"""The `models list`, `models promote` and `models rollback` commands."""

from chronos_dist.errors import InputError, format_suggestion
from chronos_dist.registry.models import MODEL_ARTIFACT_TYPE, PRODUCTION_ALIAS, ModelHistory
from chronos_dist.registry.store import Registry
from chronos_dist.reporting.text_table import format_table
from chronos_dist.storage.location import Location

COLUMN_NAMES = ("name", "version", "alias", "data end", "base", "holdout WQL")


def run_models_command(action: str, path: str, name: str | None = None, version: int | None = None) -> str:
    """Applies `action`, and returns the resulting table of versions of the model `name`, or of all models.

    `path` is a registry, or an output directory that contains one.
    """
    location = Location.parse(path).require_accessible()
    registry = Registry(location if (location / "versions").exists() else location / "models")
    model_names = registry.list_names(MODEL_ARTIFACT_TYPE)
    if not model_names:
        raise InputError(
            f"{location} has no trained models. Run chronos-dist train, and pass the job's registry or output.path."
        )
    if name is not None:
        if name not in model_names:
            raise InputError(f"the registry has no model '{name}'. {format_suggestion(name, model_names)}")
        model_names = [name]
    histories = [ModelHistory(registry, model_name) for model_name in model_names]
    if action == "promote" and version is not None:
        histories[0].promote(version)
    elif action == "rollback":
        histories[0].roll_back()
    rows = []
    for history in histories:
        rows.extend(_format_version_rows(history))
    return format_table(COLUMN_NAMES, rows)


def _format_version_rows(history: ModelHistory) -> list[list[str]]:
    promotion_stack = history.read_promotion_stack()
    production_number = promotion_stack[-1] if promotion_stack else None
    rows = []
    for number, version in history.read_versions().items():
        alias = PRODUCTION_ALIAS if number == production_number else ""
        base_model = version.lineage["base"]
        base_name = base_model["name"] if base_model else "scratch"
        scores = ", ".join(f"{model} {wql:.4g}" for model, wql in version.lineage["scores"].items())
        rows.append([history.name, str(number), alias, f"{version.data_end:%Y-%m-%d}", base_name, scores])
    return rows
