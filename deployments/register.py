"""Putting the work pool and the deployments on the Prefect server, and leaving alone what is there already."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from tokengraft import __version__
from tokengraft.deployments.definitions import FLOWS, WORK_POOL, Definition
from tokengraft.errors import TokengraftError
from tokengraft.storage.locations import NO_WORKING_FOLDER

EVENT = "corpus.changed"
# A run's process imports Prefect, whose analytics start at import, before it imports tokengraft.
_JOB = {"env": {"DO_NOT_TRACK": "1", NO_WORKING_FOLDER: "1"}}


def create_pool(pool: str = WORK_POOL) -> None:
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        try:
            client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
        except ObjectAlreadyExists:
            return


def register(definitions: Iterable[Definition], pool: str = WORK_POOL) -> dict[str, str]:
    """Returns "created", "updated" or "unchanged" for each deployment."""
    with get_client(sync_client=True) as client:
        return {str(definition): _apply(client, _deployment(definition, pool)) for definition in definitions}


def _deployment(definition: Definition, pool: str) -> RunnerDeployment:
    flow, settings = FLOWS[definition.flow], definition.settings
    watches = definition.flow == "retrain" and settings is not None
    options: dict[str, Any] = {
        "parameters": {"settings": settings.model_dump(mode="json", exclude_defaults=True)} if settings else {},
        "description": f"{flow.description}\n\nPaths are those of the worker's machine, and must be absolute.",
        "job_variables": _JOB,
    }
    # The version stands for what the server does not hand back as it was given.
    identity = json.dumps([options, flow.parameters.model_dump(mode="json")], sort_keys=True)
    trigger = DeploymentEventTrigger(name=f"Start {definition} on {EVENT}", expect={EVENT})
    return RunnerDeployment.from_flow(
        flow,
        definition.name,
        version=f"{__version__}+{hashlib.sha256(identity.encode()).hexdigest()[:8]}",
        work_pool_name=pool,
        entrypoint_type=EntrypointType.MODULE_PATH,
        schedules=[definition.schedule] if definition.schedule else [],
        triggers=[trigger] if watches else [],
        # Overlapping runs are safe, but would do the same work twice.
        concurrency_limit=ConcurrencyLimitConfig(limit=1) if watches else None,
        **options,
    )


def _apply(client: SyncPrefectClient, wanted: RunnerDeployment) -> str:
    try:
        present = client.read_deployment_by_name(wanted.full_name)
    except ObjectNotFound:
        present = None
    if present and _matches(client, present, wanted):
        return "unchanged"
    try:
        wanted.apply(_sync=True)  # type: ignore[call-arg]
    except DeploymentApplyError as error:
        raise TokengraftError(f"The Prefect server refused {wanted.full_name}: {error}") from error
    if present and not wanted.schedules:  # Prefect takes no schedules to mean "leave them"
        for schedule in client.read_deployment_schedules(present.id):
            client.delete_deployment_schedule(present.id, schedule.id)
    return "updated" if present else "created"


def _matches(client: SyncPrefectClient, present: DeploymentResponse, wanted: RunnerDeployment) -> bool:
    """Pausing in the UI is not a difference. Editing the settings or the schedule there is."""
    automations = client.read_resource_related_automations(f"prefect.deployment.{present.id}")
    return (
        (present.version, present.work_pool_name) == (wanted.version, wanted.work_pool_name)
        and present.parameters == wanted.parameters
        and [one.schedule for one in present.schedules] == [one.schedule for one in wanted.schedules or []]
        and {dict(trigger)["name"] for trigger in wanted.triggers} <= {automation.name for automation in automations}
    )
