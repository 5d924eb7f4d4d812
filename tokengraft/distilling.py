"""Running a distillation from Python or from the command."""

import os
from typing import Any

from tokengraft.flows.engine import run_flow, warm_up
from tokengraft.settings.model import DistillSettings


def run_distill(settings: DistillSettings) -> dict[str, Any] | None:
    """Write the trained model and return its report. Of a launcher's processes, only the first gets one."""
    if int(os.environ.get("WORLD_SIZE") or 1) > 1:
        from tokengraft.stages.distill import distill_together

        return distill_together(settings)
    warm_up()
    from tokengraft.flows.distill import distill

    return run_flow(distill, settings=settings)
