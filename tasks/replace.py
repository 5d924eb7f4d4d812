"""The replace stage."""

from tokengraft.graft import replace as grafting
from tokengraft.settings import Goal
from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.caching import stage
from tokengraft.tasks.text import stored_lines
from tokengraft.vocab.load import load_vocabulary


@stage("replace")
def replace(
    store: Store,
    files: dict[str, Artifact],
    trained: Artifact,
    goal: Goal,
    keep: Artifact | None,
    previous: Artifact | None,
) -> tuple[Artifact, grafting.Replacement]:
    """Put the learnt pieces in the freed ids, and check the promises. Survivors from `previous` keep their ids."""
    base, lines = load_vocabulary(store.read_all(files)), list(stored_lines(store, keep))
    learnt = grafting.learnt_for(base, load_vocabulary({base.file_name: store.read(trained)}), goal, lines)
    earlier = load_vocabulary({base.file_name: store.read(previous)}) if previous else None
    adapted, replacement = grafting.replace(base, learnt, goal, lines, earlier)
    return store.put(adapted.dumps()), replacement
