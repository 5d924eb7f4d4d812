"""What the base writes for its student to train on. It is saved, so a resumed run does not write it again."""

import json
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files

import torch
from accelerate import PartialState
from accelerate.utils import gather, pad_across_processes

from tokengraft.model.generating import Written, generate
from tokengraft.model.running import Model
from tokengraft.progress import working
from tokengraft.storage.locations import accessing, filesystem
from tokengraft.storage.store import Artifact, write_whole

PROMPTS = tomllib.loads(files("tokengraft.distill").joinpath("prompts.toml").read_text(encoding="utf-8"))
TEXTS_FORMAT = 1
_BATCH = 384  # prompts, after which the texts are saved
_LOOP = 32  # characters


def is_looping(text: str) -> bool:
    return len(text) > _LOOP and text.count(text[-_LOOP:]) >= 3


def loop_start(text: str) -> int:
    """Where a text that loops first says again what it has said."""
    return next(at for at in range(len(text)) if text.find(text[at : at + _LOOP]) < at)


class TeacherText:
    def __init__(self, model: Model, processes: PartialState, location: str | None) -> None:
        self.model, self._processes, self._location = model, processes, location
        self._saved: dict[str, list[Written]] = _load(location) if location else {}

    def write(self, what: str, prompts: Sequence[str], tokens: int, temperature: float = 0) -> list[Written]:
        """A text that loops stops early. The batches, and so the texts, do not depend on the number of processes."""
        batches = {}
        for at in range(0, len(prompts), _BATCH):
            asked = json.dumps([at, tokens, temperature, prompts[at : at + _BATCH]])
            batches[Artifact.of(asked.encode()).digest] = at
        missing = [key for key in batches if key not in self._saved]
        index, count = self._processes.process_index, self._processes.num_processes
        if self.model.is_sharded:  # then all write the same
            index, count = 0, 1
        with working(f"Sampling the base's {what}", min(len(prompts), len(missing) * _BATCH) / count) as advance:
            write = partial(generate, self.model, tokens=tokens, temperature=temperature, enough=is_looping)
            for first in range(0, len(missing), count):
                made = {}
                for key in missing[first : first + count][index : index + 1]:
                    made[key] = write(prompts[batches[key] :][:_BATCH], seed=batches[key], advance=advance)
                self._save(made)
        return [Written(*one) for key in batches for one in self._saved[key]]

    def _save(self, made: dict[str, list[Written]]) -> None:
        sent = torch.frombuffer(bytearray(json.dumps(made).encode()), dtype=torch.uint8).to(self._processes.device)
        for row in gather(pad_across_processes(sent, pad_index=ord(" "))[None]):
            self._saved |= json.loads(row.cpu().numpy().tobytes())
        if self._location and self._processes.is_main_process:
            content = json.dumps({"format": TEXTS_FORMAT, "texts": self._saved})
            write_whole(self._location, content.encode(), private=True)


def _load(location: str) -> dict[str, list[Written]]:
    fs, path = filesystem(location)
    with accessing(location), suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        saved = json.loads(fs.cat_file(path))
        if saved["format"] == TEXTS_FORMAT:
            return saved["texts"]
    return {}
