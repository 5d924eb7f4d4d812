"""Trimming through its stages, with no flow."""

import pytest

from tokengraft.corpus.stages import download_text, list_files
from tokengraft.model.stages import inspect_checkpoint
from tokengraft.results.base import fetch
from tokengraft.results.publish import publish
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage.store import Store
from tokengraft.trim import stages
from tokengraft.trim.report import Trim
from tokengraft.trim.settings import TrimSettings


@pytest.fixture(scope="session")
def trim(tmp_path_factory):
    """Returns the trimmed folder."""

    def run(original, *scripts, text=(), size=None, weights=False, roles=()):
        root = tmp_path_factory.mktemp("trim")
        store, usage = Store(str(root / "store")), None
        base = fetch(store, str(original), None, roles)
        if text:
            (root / "keep.txt").write_text("\n".join(text), "utf-8")
            kept = download_text(store, list_files(store, [str(root / "keep.txt")], ReadOptions()))
            usage = stages.count_pieces(store, base, kept, None)
        trimmed = stages.trim(store, base, list(scripts), usage, size)
        files = stages.slice_weights(store, inspect_checkpoint(str(original), "", False), trimmed) if weights else None
        settings = TrimSettings(original=str(original), output=str(root / "out"), keep_languages="Latin")
        result = Trim(settings, base, trimmed, None, None, files)
        publish(store, settings.output, result.files(), result.report())
        return root / "out"

    return run
