"""What users ask for, as models that the CLI, the Python API and Prefect's forms share."""

from tokengraft.settings.adapt import Settings
from tokengraft.settings.goal import MAX_PIECES, Goal
from tokengraft.settings.places import Locations

__all__ = ["MAX_PIECES", "Goal", "Locations", "Settings"]
