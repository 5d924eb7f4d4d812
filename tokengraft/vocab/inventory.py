"""Which of a model's files a result can carry over: every small one, unless it would be stale there."""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from tokengraft.vocab.formats import is_vocabulary_name
from tokengraft.vocab.names import ADAPTER, CONFIG, JSON, MODULES, is_main_weights, is_table, is_weights
from tokengraft.vocab.tokenizer_json import json_object

if TYPE_CHECKING:
    from tokengraft.vocab.source import ModelFolder

SMALL = 16 * 2**20
_MOST_IN_A_FOLDER = 200  # more than that is data, not a part of a model
_OURS = ("report.json", "report.html")
# Copies of the vocabulary in formats that nothing here can write.
_STALE = re.compile(r".*\.(vocab|bpe|spm)|(dict|vocab|merges)\b.*\.(txt|json|ya?ml)|encoder\.json")
_LARGEST_VOCABULARY = 128 * 2**20


def _is_tokenizer(name: str, content: bytes) -> bool:
    """Whether this is a tokenizer.json under another name."""
    model = json_object(content).get("model") if ".json" in name else None
    return isinstance(model, dict) and "vocab" in model


class Inventory:
    def __init__(self, folder: "ModelFolder") -> None:
        self._folder, self._sizes = folder, folder.sizes
        self._modules: set[str] = set()
        if MODULES in self._sizes:  # sentence-transformers' layers on top of the model, which may have weights
            with suppress(ValueError, LookupError, TypeError):
                self._modules = {module["path"] for module in json.loads(folder.read(MODULES))} - {""}
        tops = Counter(name.split("/")[0] for name in self._sizes if "/" in name)
        # A folder such as onnx/ or checkpoint-500/ is a model of its own, with the old vocabulary.
        weighty = {name.rpartition("/")[0] for name in self._sizes if is_weights(name)}
        own = {
            top
            for top in tops
            if f"{top}/{JSON}" in self._sizes or (top in weighty and f"{top}/{CONFIG}" in self._sizes)
        }
        apart = (own - self._modules) | {top for top, count in tops.items() if count > _MOST_IN_A_FOLDER}
        self._eligible = [
            name
            for name in self._sizes
            if name.split("/")[0] not in apart and (name == ".gitattributes" or not re.search(r"(^|/)\.|/$", name))
        ]

    @property
    def vocabulary(self) -> list[str]:
        """The files whose names are those of a format. A module's are about another vocabulary."""
        named = (name for name in self._eligible if is_vocabulary_name(name) and not self._in_module(name))
        return [name for name in named if (self._sizes[name] or 0) <= _LARGEST_VOCABULARY]

    def _in_module(self, name: str) -> bool:
        return name.split("/")[0] in self._modules

    @property
    def module_weights(self) -> list[str]:
        return [name for name in self._eligible if self._in_module(name) and is_weights(name)]

    def _may_be_carried(self, name: str) -> bool:
        is_stale = is_vocabulary_name(name) or is_weights(name) or _STALE.fullmatch(name.rpartition("/")[2])
        is_small = (self._sizes[name] or 0) <= SMALL  # a mirror of the hub may give no sizes
        is_ours = name in _OURS or is_table(name)
        return is_small and not is_ours and name not in (JSON, ADAPTER) and (self._in_module(name) or not is_stale)

    def small_files(self) -> tuple[dict[str, bytes], list[str]]:
        """The files that hold neither the vocabulary nor rows for it, and the names of those that are left out.

        The model's own weights and a report of ours go unsaid.
        """
        read = ((name, self._folder.read(name)) for name in filter(self._may_be_carried, self._eligible))
        carried = {name: data for name, data in read if len(data) <= SMALL and not _is_tokenizer(name, data)}
        known = {JSON, *carried, *self.vocabulary}
        if tables := list(filter(is_table, self._sizes)):
            known.update(_OURS, tables, ["tokenizer.gguf"])
        return carried, [name for name in self._sizes if name not in known and not is_main_weights(name)]
