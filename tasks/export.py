"""The export stage."""

from tokengraft.export.folder import changed_rows
from tokengraft.stages.adaptation import Report, export_described
from tokengraft.storage.store import Artifact, Store
from tokengraft.tasks.caching import stage
from tokengraft.vocab.load import load_vocabulary
from tokengraft.vocab.source import JSON


@stage("export")
def export(
    store: Store, files: dict[str, Artifact], adapted: Artifact, gguf: bool, previous_json: Artifact | None
) -> tuple[dict[str, Artifact], Report]:
    """Write the adapted vocabulary for each runtime, and check that they agree."""
    base_files = store.read_all(files)
    base = load_vocabulary(base_files)
    written, facts = export_described(
        base_files, base, load_vocabulary({base.file_name: store.read(adapted)}), gguf=gguf
    )
    changed = changed_rows(store.read(previous_json), written[JSON]) if previous_json else None
    return store.put_all(written), facts | {"changed_ids": changed}
