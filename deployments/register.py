"""Putting the work pool and the deployments on the Prefect server, and leaving alone what was made in the UI."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound, PrefectHTTPStatusError
from prefect.workers.process import ProcessWorker

from tokengraft import __version__
from tokengraft.deployments.definitions import FLOWS, WORK_POOL, Definition
from tokengraft.deployments.schema import parameter_schema
from tokengraft.errors import TokengraftError
from tokengraft.storage.locations import NO_WORKING_FOLDER

EVENT = "corpus.changed"
# A run's process imports Prefect, whose analytics start at import, before it imports tokengraft.
_JOB = {"env": {"DO_NOT_TRACK": "1", NO_WORKING_FOLDER: "1"}}
_DEPLOYED, _SLUG = "x-tokengraft-file", "settings-file"


def create_pool(pool: str = WORK_POOL) -> None:
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        try:
            client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
        except ObjectAlreadyExists:
            return


def register(definitions: Iterable[Definition], pool: str = WORK_POOL) -> dict[str, str]:
    """Returns "created", "updated" or "unchanged" for each deployment."""
    outcomes = {}
    with get_client(sync_client=True) as client:
        for definition in definitions:
            if definition.work_pool:
                create_pool(definition.work_pool)
            outcomes[str(definition)] = _apply(client, definition, definition.work_pool or pool)
    return outcomes


def _apply(client: SyncPrefectClient, definition: Definition, pool: str) -> str:
    flow, schedule = FLOWS[definition.flow], definition.schedule
    settings = definition.settings.model_dump(mode="json", exclude_defaults=True) if definition.settings else {}
    schema = parameter_schema(flow, blank=not settings)
    # The schema is the one place where a deployment can remember what the file said, to tell its edits from the UI's.
    schema["properties"]["settings"][_DEPLOYED] = {
        "settings": settings,
        "schedule": schedule and schedule.model_dump(mode="json"),
    }
    version = f"{__version__}+{hashlib.sha256(json.dumps([schema, _JOB], sort_keys=True).encode()).hexdigest()[:8]}"
    try:
        present = client.read_deployment_by_name(str(definition))
    except ObjectNotFound:
        present = None
    watches = definition.flow == "retrain" and bool(settings)
    try:
        if not present:
            deployment = client.create_deployment(
                client.create_flow_from_name(flow.name),
                definition.name,
                description=f"{flow.description}\n\nPaths are those of the worker's machine, and must be absolute.",
                entrypoint=f"{flow.fn.__module__}.{flow.fn.__name__}",
                parameters={"settings": settings} if settings else {},
                parameter_openapi_schema=schema,
                enforce_parameter_schema=True,
                work_pool_name=pool,
                job_variables=_JOB,
                schedules=[DeploymentScheduleCreate(schedule=schedule, slug=_SLUG)] if schedule else [],
                # Overlapping runs are safe, but would do the same work twice.
                concurrency_limit=1 if watches else None,
                version=version,
            )
        elif (present.version, present.work_pool_name) != (version, pool):
            earlier = (present.parameter_openapi_schema or {}).get("properties", {}).get("settings", {}).get(_DEPLOYED)
            _update_schedule(client, present, earlier, schedule)
            merged = _merged(present.parameters.get("settings", {}), earlier["settings"] if earlier else {}, settings)
            update = DeploymentUpdate(
                parameters={"settings": merged} if merged else {},
                parameter_openapi_schema=schema,
                work_pool_name=pool,
                job_variables=present.job_variables | {"env": present.job_variables.get("env", {}) | _JOB["env"]},
                version=version,
            )
            client.update_deployment(present.id, update)
            return "updated"
        else:
            return "unchanged"
        if watches:
            trigger = DeploymentEventTrigger(name=f"Start {definition} on {EVENT}", expect={EVENT})
            trigger.set_deployment_id(deployment)
            client.create_automation(trigger.as_automation())
    except PrefectHTTPStatusError as error:
        raise TokengraftError(f"The Prefect server refused {definition}: {error.response.text[:300]}") from error
    return "created"


def _merged(present: dict[str, Any], earlier: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """The server's settings, with those keys changed that changed in the file."""
    changed = {key for key in earlier | wanted if earlier.get(key) != wanted.get(key)}
    kept = {key: value for key, value in present.items() if key not in changed}
    return kept | {key: value for key, value in wanted.items() if key in changed}


def _update_schedule(
    client: SyncPrefectClient, present: DeploymentResponse, earlier: dict[str, Any] | None, wanted: CronSchedule | None
) -> None:
    """Only the file's own schedule is touched, and only if the file changed it."""
    if (earlier or {}).get("schedule") == (wanted and wanted.model_dump(mode="json")):
        return
    # Release 0.1 gave the file's schedule no slug, and allowed no other beside it.
    ours = [one for one in present.schedules if one.slug == _SLUG] if earlier else present.schedules
    if own := next((one for one in ours if one.schedule == wanted), next(iter(ours), None)):
        if wanted:
            client.update_deployment_schedule(present.id, own.id, schedule=wanted, slug=_SLUG)
        else:
            client.delete_deployment_schedule(present.id, own.id)
    elif wanted:
        client.create_deployment_schedules(present.id, [DeploymentScheduleCreate(schedule=wanted, slug=_SLUG)])
