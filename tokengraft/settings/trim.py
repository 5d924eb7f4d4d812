"""Where earlier releases had a trimming's settings."""

from tokengraft.trim.settings import TrimSettings

__all__ = ["TrimSettings"]
