"""What the settings of all jobs share. Each job has its own in its `settings.py`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokengraft.settings.forms import MAX_PIECES, Locations

if TYPE_CHECKING:
    from tokengraft.adapt.settings import Goal, Settings

__all__ = ["MAX_PIECES", "Goal", "Locations", "Settings"]


def __getattr__(name: str) -> Any:
    """Earlier releases had an adaptation's settings here."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("tokengraft.adapt.settings"), name)
