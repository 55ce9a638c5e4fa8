"""Introspection of the settings classes. A section is a pydantic model or a dataclass."""

import dataclasses
from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from chronos_dist.errors import sanitize_text


@dataclasses.dataclass(frozen=True)
class Setting:
    name: str  # such as "backtest.models[0].context"; empty for the whole document
    annotation: Any  # None if the setting is unknown

    def get_children(self) -> dict[str, Setting]:
        """Returns the settings of this section by key, or nothing if it is not a section."""
        annotations = _get_field_annotations(self.annotation)
        return {key: self.make_child(key, annotation) for key, annotation in annotations.items()}

    def list_descendants(self) -> list[Setting]:
        """Returns the settings below this one in breadth-first order, excluding those inside lists."""
        descendants: list[Setting] = []
        pending = list(self.get_children().values())
        while pending:
            setting = pending.pop(0)
            descendants.append(setting)
            pending.extend(setting.get_children().values())
        return descendants

    def make_child(self, key: str | int, annotation: Any = None) -> Setting:
        shown_key = sanitize_text(str(key))
        return Setting(f"{self.name}.{shown_key}" if self.name else shown_key, _unwrap_annotation(annotation))

    def find_descendant(self, location: Sequence[str | int]) -> Setting:
        """Returns the setting at a pydantic error location, ignoring the labels that pydantic adds for unions."""
        setting = self
        for key in location:
            children = setting.get_children()
            container_type = get_origin(setting.annotation)
            if isinstance(key, str) and key in children:
                setting = children[key]
            elif container_type is tuple:
                item_annotation = _unwrap_annotation(get_args(setting.annotation)[0])
                setting = Setting(f"{setting.name}[{key}]", item_annotation)
            elif container_type is dict:
                return setting.make_child(key)
            else:
                break
        return setting


def _get_field_annotations(annotation: Any) -> dict[str, Any]:
    if not isinstance(annotation, type):
        return {}
    if issubclass(annotation, BaseModel):
        return {name: field.annotation for name, field in annotation.model_fields.items()}
    if dataclasses.is_dataclass(annotation):
        type_hints = get_type_hints(annotation)  # Field.type may be an unevaluated forward reference
        return {field.name: type_hints[field.name] for field in dataclasses.fields(annotation)}
    return {}


def _unwrap_annotation(annotation: Any) -> Any:
    """Returns `annotation` without its `Annotated[...]` and `| None` wrappers."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return _unwrap_annotation(get_args(annotation)[0])
    if origin in (Union, UnionType):
        members = [member for member in get_args(annotation) if member is not NoneType]
        if len(members) == 1:
            return _unwrap_annotation(members[0])
    return annotation
