"""The ticks of a schedule that pass while no worker is there."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import httpx
from prefect.client.schemas.filters import FlowRunFilter
from prefect.context import FlowRunContext
from prefect.states import Cancelled


def skip_missed_ticks() -> None:
    """Prefect would run each in turn. A tick that starts now does the work of all that are due."""
    context: Any = FlowRunContext.get()
    run = context.flow_run
    if not run.auto_scheduled or not run.created_by:
        return
    waiting = {
        "created_by": {"id_": [run.created_by.id]},
        "state": {"type": {"any_": ["SCHEDULED"]}},
        "expected_start_time": {"before_": datetime.now(UTC)},
    }
    message = f"This tick was missed. The run {run.id} does its work."
    with suppress(httpx.HTTPError):  # then they run, and find their work done
        while missed := context.client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(waiting)):
            for tick in missed:
                context.client.set_flow_run_state(tick.id, Cancelled(name="Skipped", message=message), force=True)
