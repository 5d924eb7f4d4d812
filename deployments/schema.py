"""A deployment's parameter schema, by which Prefect's server checks a run's settings and its UI draws their form."""

import copy
from typing import Any

from tokengraft.jobs import Job
from tokengraft.settings.languages import BY_LANGUAGE

Schema = dict[str, Any]

# Only the form starts from these. A run that leaves a field out gets the default of the CLI and Python.
_PRESETS = {"replacement_languages": ["auto"], "evaluate": True}


def parameter_schema(job: Job, settings: dict[str, Any], *, blank: bool) -> Schema:
    """A `blank` form starts from values that give a run which works and shows its gain.

    No section hides a field that the deployment's `settings` change.
    """
    schema, model = copy.deepcopy(job.flow.parameters.model_dump_for_openapi()), job.settings
    definitions = schema["definitions"]
    form = definitions[model.__name__]
    fields = form["properties"]
    for name in _PRESETS.keys() & fields.keys():
        if blank:
            fields[name]["default"] = _PRESETS[name]

    # The server still takes a folded field under its own name. The UI draws no `patternProperties`.
    form["patternProperties"], form["unevaluatedProperties"] = {}, form.pop("additionalProperties")
    nested = {name: fields.pop(name)["$ref"].rpartition("/")[2] for name in list(fields) if "$ref" in fields[name]}
    for section, names in model.sections.items():
        if folded := {name: fields.pop(name) for name in names if not model.is_changed(name, settings)}:
            form["patternProperties"] |= {f"^{name}$": _simplified(one, drawn=False) for name, one in folded.items()}
            definitions[section] = {"type": "object", "properties": folded, "additionalProperties": False}
            fields[section] = _section(section, section, definitions)
    fields |= {name: _section(name, definition, definitions) for name, definition in nested.items()}

    for definition in definitions.values():
        definition["properties"] = {
            name: _simplified(field, drawn=True) | {"position": position}  # PostgreSQL reorders keys
            for position, (name, field) in enumerate(definition["properties"].items())
        }
    return schema


def _section(name: str, definition: str, definitions: Schema) -> Schema:
    """The UI draws `anyOf` as tabs, of which the first is empty. The server checks the values by `$ref`."""
    fields = {"$ref": f"#/definitions/{definition}"}
    titles = ", ".join(field["title"] for field in definitions[definition]["properties"].values())
    tabs = [{"title": "Defaults", "type": "object"}, fields | {"title": "Change", "description": ""}]
    return fields | {"title": name.title(), "description": titles, "anyOf": tabs}


def _simplified(field: Schema, *, drawn: bool) -> Schema:
    field = dict(field)
    # The UI fills in a null default unasked, so a schedule's empty overrides would replace the settings.
    if field.get("default", ...) is None:
        del field["default"]
        # An empty field says None as well as a tab does. Prefect takes null for any property without a default.
        if drawn and "enum" not in field["anyOf"][0]:
            field.update(field.pop("anyOf")[0])
    if "Ethiopic" in field.get("items", {}).get("enum", []):
        # The server would answer a misspelt script with a list of them all. The run says which one was meant.
        typed = {"title": "Type", "type": "array", "items": {"type": "string"}}
        names = {"type": "string", "enum": field.pop("items")["enum"] + BY_LANGUAGE}
        field["anyOf"] = [typed | {"title": "Pick", "items": names}, typed] if drawn else [typed]
    return field
