"""A deployment's parameter schema, from which Prefect's UI draws its forms."""

import copy
from typing import Any

from prefect import Flow

from tokengraft.settings.languages import BY_LANGUAGE

# Only the form starts from these. A run that leaves a field out gets the default of the CLI and Python.
_FORM_DEFAULTS = {"replacement_languages": ["auto"], "keep_languages": ["Latin"], "evaluate": True}


def parameter_schema(flow: Flow[..., Any], *, blank: bool) -> dict[str, Any]:
    """A `blank` form starts from values that give a run which works and shows its gain."""
    schema = copy.deepcopy(flow.parameters.model_dump_for_openapi())
    for model in schema["definitions"].values():
        for name, field in model.get("properties", {}).items():
            # The UI fills in a null default unasked, so a schedule's empty overrides would replace the settings.
            if field.get("default", ...) is None:
                del field["default"]
            if blank and name in _FORM_DEFAULTS:
                field["default"] = _FORM_DEFAULTS[name]
            if "Ethiopic" in field.get("items", {}).get("enum", []):
                field["items"]["enum"] += BY_LANGUAGE
    return schema
