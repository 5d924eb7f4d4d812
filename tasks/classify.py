"""The classify stage."""

from tokengraft.settings import Goal
from tokengraft.stages.adaptation import Report, describe_base, load_base
from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.caching import stage


@stage("classify")
def classify(store: Store, files: dict[str, Artifact], languages: list[str], phrases: bool, grows: bool) -> Report:
    """Sort the base's pieces by script, and refuse a base that has no room or cannot be exported."""
    goal = Goal(replacement_languages=languages, phrases=phrases, grow=int(grows))
    return describe_base(load_base(store.read_all(files), goal))
