"""A model beside its base, on the same lines. The two are loaded one after the other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from tokengraft.metrics.quality import Generated, Quality, Score
from tokengraft.model import generation
from tokengraft.model.kinds import Folder, Kind, UnloadableError, tokens_in
from tokengraft.model.lines import Lines, chats, english_lines
from tokengraft.model.loading import default_device
from tokengraft.model.memory import release_models
from tokengraft.model.running import Model, batches
from tokengraft.model.scoring import bits, likeliest_tokens
from tokengraft.model.text import TextEncoder
from tokengraft.progress import working

Array = NDArray[np.float64]
_COPIED, _TRANSLATED = 0.4, 0.6  # shares of the lines, as these cost the most
_RESAMPLES = 2000


@dataclass
class Readings:
    """What one model makes of the lines."""

    bits: dict[str, Array] = field(default_factory=dict)
    next_tokens: list[dict[int, str]] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    vectors: dict[str, Array] = field(default_factory=dict)


class Comparison:
    """Holds the base's readings, so that any number of results can be set beside them."""

    def __init__(self, base: Folder, kind: Kind, lines: Lines, count: int, dtype: torch.dtype) -> None:
        if kind != "causal" and lines.pairs:  # retrieval reads them all anyway
            target, english = zip(*lines.pairs, strict=True)
            lines = lines.model_copy(update={"target": target, "english": english})
        self.kind, self.dtype, self.lines, self.notes = kind, dtype, lines, []
        # One unknown token is cheap to predict, and can stand for a whole word.
        readable = set(TextEncoder(tokens_in(base)).readable(lines.target))
        usable = [n for n, line in enumerate(lines.target) if line in readable]
        if unread := len(lines.target) - len(usable):
            self.notes.append(f"The base cannot read {unread} of the {len(lines.target)} lines, which are left out.")
        self.target = [lines.target[n] for n in usable]
        self.sources = [lines.english[n] for n in usable] if lines.english else []
        self.english = list(lines.english or english_lines(count))
        if kind == "causal":
            self.english = self.english[: math.ceil(_TRANSLATED * count)]
        self.chats = chats(max(3, count // 3))
        self.prompts = generation.prompts_from(self.target)
        self.base = self._read(base, "the base")

    def _tasks(self) -> dict[str, tuple[list[str], list[str]]]:
        """By measure, the prompts and the lines that are scored after them."""
        copied = self.target[: math.ceil(_COPIED * len(self.target))]
        sources = self.sources[: math.ceil(_TRANSLATED * len(self.target))]
        tasks = {
            "plain": ([""] * len(self.target), self.target),
            "copy": ([f"{line}\n" for line in copied], copied),
            "translation": ([f"English: {line}\nTranslation:\n" for line in sources], self.target[: len(sources)]),
            "english": ([""] * len(self.english), self.english),
        }
        return {name: task for name, task in tasks.items() if task[1]}

    def _read(self, files: Folder, name: str) -> Readings:
        release_models()
        model, found = Model(files, self.kind, default_device(), self.dtype), Readings()
        if self.kind != "causal":
            texts = {"cosine": self.target, "english_cosine": self.english}
            texts |= {"queries": [line for line, _ in self.lines.pairs], "sources": [s for _, s in self.lines.pairs]}
            distinct = list(dict.fromkeys(line for lines in texts.values() for line in lines))
            by_line = dict(zip(distinct, vectors(model, distinct, name), strict=True))
            found.vectors = {key: np.array([by_line[line] for line in lines]) for key, lines in texts.items() if lines}
        else:
            tasks = self._tasks()
            with working(f"Measuring {name}", sum(len(lines) for _, lines in tasks.values())) as advance:
                found.bits = {key: bits(model, *task, advance) for key, task in tasks.items()}
                questions, answers = zip(*self.chats, strict=True)
                found.next_tokens = likeliest_tokens(model, model.chat_prompts(questions), answers)
        if not all(np.isfinite(values).all() for values in (*found.bits.values(), *found.vectors.values())):
            raise UnloadableError(f"the outputs of {name} are not finite")
        if self.kind == "causal":
            with working(f"Sampling from {name}"):
                found.written = model.continuations(self.prompts, generation.TOKENS, generation.TOP_K)
        return found

    def quality(self, result: Folder) -> Quality:
        base, ours, scores = self.base, self._read(result, "the result"), {}
        if self.kind == "causal":
            for name, (_, lines) in self._tasks().items():
                sizes = np.array([len(line.encode()) for line in lines], float)
                scores[name] = paired(base.bits[name], ours.bits[name], sizes)
        if base.next_tokens:
            same, places = np.array(list(map(_agreement, base.next_tokens, ours.next_tokens)), float).T
            scores["chat_agreement"] = paired(places, same, places)
        for name in ("cosine", "english_cosine"):
            if name in base.vectors:
                if base.vectors[name].shape != ours.vectors[name].shape:
                    raise UnloadableError("their vectors differ in length")
                cosines = (base.vectors[name] * ours.vectors[name]).sum(1)
                scores[name] = paired(np.ones_like(cosines), cosines, np.ones_like(cosines))
                scores[name].worst = round(float(cosines.min()), 4)
        if "queries" in base.vectors:
            was, now = (self._retrieved(one.vectors["queries"], one.vectors["sources"]) for one in (base, ours))
            scores["retrieval"] = paired(was, now, np.ones_like(was))
        samples = generation.judged(self.prompts, base.written, ours.written) if base.written else []
        return Quality(
            measured=True,
            kind=self.kind,
            text=self.lines.name,
            scores=scores,
            generated=[Generated(**sample) for sample in samples],
            notes=[*generation.warnings(samples), *self.notes],
        )

    def _retrieved(self, queries: Array, sources: Array) -> Array:
        """Whether each line's nearest English line is its source, or a copy of it."""
        english = np.array([source for _, source in self.lines.pairs], object)
        return (english[(queries @ sources.T).argmax(1)] == english).astype(float)


@torch.no_grad()
def vectors(model: Model, lines: Sequence[str], name: str) -> Array:
    """Of unit length."""
    before, after = model.text.specials
    room = model.limit - len(before) - len(after)
    rows = [[*before, *ids[:room], *after] for ids in model.tokens.encode(list(lines))]
    found: dict[int, torch.Tensor] = {}
    with working(f"Measuring {name}", len(rows)) as advance:
        for batch in batches(rows):
            found |= dict(zip(batch, model.states([rows[n] for n in batch]).vectors.cpu(), strict=True))
            advance(len(batch))
    return torch.nn.functional.normalize(torch.stack([found[n] for n in range(len(rows))]).double()).numpy()


def _agreement(base: dict[int, str], result: dict[int, str]) -> tuple[int, int]:
    """At the places where both end a token."""
    places = base.keys() & result.keys()
    return sum(result[place] == base[place] for place in places), len(places)


def paired(base: Array, result: Array, sizes: Array) -> Score:
    """Both totals for each unit of size. The interval comes from resampling the lines, the same for both."""
    drawn = np.random.default_rng(0).integers(len(sizes), size=(_RESAMPLES, len(sizes)))
    differences = (result - base)[drawn].sum(1) / np.maximum(sizes[drawn].sum(1), 1)
    before, after = (float(values.sum() / max(sizes.sum(), 1)) for values in (base, result))
    low, high = (round(before + float(bound), 4) for bound in np.quantile(differences, [0.025, 0.975]))
    return Score(base=round(before, 4), result=round(after, 4), low=low, high=high, lines=len(sizes))
