"""What becomes of the files in a folder when a new result takes its place. Nothing here changes any."""

import os
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from tokengraft.output.ownership import OURS, REPORT, VOCABULARIES, Digests, is_model, listed_files, read_report
from tokengraft.storage.locations import accessing, filesystem, is_s3
from tokengraft.storage.store import digest_at, is_store_file
from tokengraft.vocab.names import ADAPTER, CARD, CONFIG, is_model_config, is_setting, is_weights, listing

_PAGE = "report.html"
_SET_ASIDE = re.compile(r"\.(previous|new)-\d+/")  # inside a folder that has no room beside it


def files_in(folder: str) -> set[str]:
    """Every file and link at any depth, but for a store's, our drafts and locks, and results that were set aside."""
    fs, root = filesystem(folder)
    with accessing(folder):
        if is_s3(folder):
            paths = [path for path in fs.find(root) if not path.endswith("/")]
        else:
            found = (Path(parent, name) for parent, inner, files in os.walk(root) for name in (*inner, *files))
            paths = [str(path) for path in found if path.is_symlink() or not path.is_dir()]
    names = (path.removeprefix(f"{root}/") for path in paths)
    return {name for name in names if not (OURS in name or _SET_ASIDE.match(name) or is_store_file(name))}


def _dependent_folders(names: Collection[str]) -> set[str]:
    """The subfolders that hold a model and no tokenizer of their own."""
    with_model = {name.partition("/")[0] for name in names if "/" in name and is_model(name)}
    return with_model - {name.partition("/")[0] for name in names if PurePosixPath(name).name in VOCABULARIES}


class Earlier:
    """A folder as it is now, beside the digests of the result that is to take its place."""

    def __init__(self, folder: str, new: Digests, theirs: Collection[str] = ()) -> None:
        """`theirs` are new files that a user wrote or edited in another folder, and that therefore win."""
        self.report, self.new, self._theirs = read_report(folder) or {}, new, theirs
        self.listed = listed = listed_files(self.report)
        # Weights take long to read, so they come first, and a file that is saved meanwhile is still seen.
        found = {name: digest_at(f"{folder}/{name}") for name in filter(is_model, listed)}
        self.names = files_in(folder)
        found |= {name: digest_at(f"{folder}/{name}") for name in self.names & {*listed, *new} - {REPORT, *found}}
        self.unchanged = {name for name in new if found.get(name) == new[name]}
        # An interrupted run lists the files that it was writing without digests.
        ours = {name for name, digest in listed.items() if digest in ("", found.get(name))} | {REPORT}
        users = self.names - ours

        vocabulary = VOCABULARIES & {*listed, *new} & self.names
        self._edited_vocabulary = bool(vocabulary & users - self.unchanged)
        self._same_vocabulary = bool(vocabulary) and vocabulary - {"tokenizer.gguf"} <= self.unchanged
        self._same_model = self._same_vocabulary and all(name in self.unchanged for name in new if is_model(name))
        self._dependent = _dependent_folders(users)

        self.carried = set(filter(self._fits, users))
        self.left_behind = users - self.carried - self.unchanged
        self.dropped = self.names - self.carried - self.unchanged - {REPORT}
        loses_weights = any(map(is_model, self.dropped)) and not self._can_remake_weights()
        # What the user made may rely on any file of the result, other than those that only describe it.
        changes_under_user = users and self.dropped - {CARD, _PAGE}
        self.is_worth_keeping = bool(loses_weights or changes_under_user or self.left_behind)

    def _fits(self, name: str) -> bool:
        """Whether a file that the user added or edited is still right beside the new result."""
        if name in self.new and (name in VOCABULARIES or is_weights(name) or name in (_PAGE, *self._theirs)):
            return False
        if name in self.unchanged or name == CARD or name.endswith(".jinja"):
            return True
        if name in VOCABULARIES:
            return self._same_vocabulary
        if self._is_part_of_a_model(name):
            return self._same_model
        if name in self.listed or name in self.new or is_setting(name) or is_model_config(name):
            # Such a file may give ids or sizes. An edit holds if what it was made to has not changed.
            same_start = name in self.listed and self.listed[name] == self.new.get(name)
            return not self._edited_vocabulary and (same_start or (self._same_vocabulary and name != CONFIG))
        return True

    def _is_part_of_a_model(self, name: str) -> bool:
        if "/" in name:
            return name.partition("/")[0] in self._dependent
        return name == ADAPTER or is_model(name.removesuffix(".index.json"))

    def _can_remake_weights(self) -> bool:
        """Only rows that took no training may go, and only for other weights."""
        weights = self.report.get("weights") or {}
        distilled = weights.get("distillation") or any(s["kind"] == "distill" for s in self.report.get("lineage", []))
        trained = distilled or weights.get("bits_per_byte") or weights.get("steps") or self.report.get("incomplete")
        return not trained and any(map(is_model, self.new))

    def notes(self, location: str, previous: str) -> list[str]:
        said = [f"What {location} held is kept in {previous}. Delete that when you no longer need it."]
        if self.left_behind:
            said.append(f"Files of yours that may not fit the new result are only there: {listing(self.left_behind)}.")
        return said

    def digests(self) -> dict[str, str]:
        """The new report's files. A user's keeps the digest that it was written with, so later runs see the edit."""
        users = {*self.carried, *self._theirs}
        own = {name: digest for name, digest in self.new.items() if name not in users}
        return dict(sorted((own | {name: self.listed[name] for name in users & self.listed.keys()}).items()))
