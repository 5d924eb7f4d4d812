"""Running a trimming from Python or from the command."""

from typing import Any

from tokengraft.flows.engine import run_flow, warm_up
from tokengraft.settings.trim import TrimSettings


def run_trim(settings: TrimSettings) -> dict[str, Any]:
    """Trim `settings.original`, write it to `settings.output` and return its report."""
    warm_up()
    from tokengraft.flows.trim import trim

    return run_flow(trim, settings=settings)
