"""The deployments: one open form for each flow, and those that a settings file describes (see example.toml)."""

import re
import tomllib
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from prefect.client.schemas.schedules import CronSchedule
from pydantic import BaseModel, ValidationError

from tokengraft.corpus.read.sources import resolve
from tokengraft.errors import TokengraftError, describe_invalid
from tokengraft.flows.engine import require_sendable
from tokengraft.jobs import JOBS
from tokengraft.scratch import BUILT_IN
from tokengraft.settings.forms import Place, places
from tokengraft.storage.locations import absolute, accessing

WORK_POOL = "tokengraft"
FORM = "custom"


@dataclass(frozen=True)
class Definition:
    flow: str
    name: str
    settings: BaseModel | None = None
    schedule: CronSchedule | None = None
    work_pool: str | None = None  # by default, that of all the others

    def __str__(self) -> str:
        return f"{self.flow}/{self.name}"


def forms(distill_pool: str | None = None) -> list[Definition]:
    return [Definition(flow, FORM, work_pool=distill_pool if flow == "distill" else None) for flow in JOBS]


def read_definitions(file: str) -> list[Definition]:
    """Every `[FLOW.NAME]` table of a TOML file, checked, with its paths made absolute from the file's folder."""
    path = Path(file).expanduser().absolute()
    with accessing(str(path)):
        content = path.read_bytes()
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise TokengraftError(f"{file} is not TOML in UTF-8: {error}.") from error
    shape = f"Settings belong in tables named {', '.join(f'[{name}.NAME]' for name in JOBS)}."
    definitions = []
    for flow, tables in document.items():
        if flow not in JOBS or not isinstance(tables, dict):
            raise TokengraftError(f"{file}: {flow!r} is not expected here. {shape}")
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise TokengraftError(f"{file}: [{flow}] has no name. {shape}")
            try:
                with chdir(path.parent):
                    definitions.append(_define(flow, name, table))
            except (TokengraftError, ValidationError) as error:
                cause = describe_invalid(error) if isinstance(error, ValidationError) else error
                raise TokengraftError(f"{file}, [{flow}.{name}]: {cause}") from error
    if not definitions:
        raise TokengraftError(f"{file} defines nothing. {shape}")
    # A distillation without an output adds the model to a folder that another table may write.
    outputs = [output for one in definitions if (output := dict(one.settings or {})["output"])]
    if shared := next((output for output in outputs if outputs.count(output) > 1), None):
        raise TokengraftError(f"{file}: two tables would write over each other in {shared}. Give each its own output.")
    return definitions


def _define(flow: str, name: str, table: dict[str, Any]) -> Definition:
    if name == FORM or not re.fullmatch(r"[\w-]+", name):
        raise TokengraftError(f"Choose a name of letters, digits and dashes, other than {FORM!r}.")
    timing = {key: table.pop(key) for key in ("cron", "timezone") if key in table}
    pool = table.pop("work_pool", None)
    if pool is not None and not (isinstance(pool, str) and re.fullmatch(r"[\w-]+", pool)):
        raise TokengraftError("Give work_pool a name of letters, digits and dashes.")
    model = JOBS[flow].settings
    if unknown := sorted(table.keys() - model.model_fields.keys()):
        known = ", ".join(["cron", "timezone", "work_pool", *model.model_fields])
        raise TokengraftError(f"There is no setting {unknown[0]!r}. The settings are {known}.")
    settings = model(**table)
    for key, place in places(model).items():
        value, anchor = getattr(settings, key), absolute if place is Place.PATH else resolve
        if value and not (key == "recipe" and value.lower() in BUILT_IN):
            table[key] = list(map(anchor, value)) if isinstance(value, list) else anchor(value)
    require_sendable(settings := model(**table))
    schedule = CronSchedule(**{"timezone": "UTC"} | timing) if timing else None
    return Definition(flow, name, settings, schedule, pool)
