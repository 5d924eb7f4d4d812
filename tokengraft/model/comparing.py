"""A model beside its base, on the same lines. The two are loaded one after the other.

What each writes is judged too: bits per byte can be good while the text is not even UTF-8.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import log
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tokengraft.metrics.models import Generated, Quality, Score
from tokengraft.model.generating import generate
from tokengraft.model.kinds import Folder, Kind, UnloadableError, release_models, tokens_in
from tokengraft.model.lines import Lines, chats, english_lines
from tokengraft.model.running import Model, batches, default_device
from tokengraft.model.text import TextEncoder
from tokengraft.progress import Advance, working
from tokengraft.vocab.scripts import JAPANESE, script_shares, scripts_in

ENGLISH = ["The city council said on Monday that", "To make a good cup of tea, you should"]
TOKENS, TOP_K = 24, 20
_PROMPTS, _PROMPT_LENGTH = 4, 40
_LONGEST_LOOP, _REPEATS = 12, 6
Array = NDArray[np.float64]
_COPIED, _TRANSLATED = 0.4, 0.6  # shares of the lines, as these cost the most
_RESAMPLES = 2000


def prompts_from(lines: Sequence[str]) -> list[str]:
    """The first words of some lines, then English."""
    starts = (line[:_PROMPT_LENGTH].rsplit(" ", len(line) > _PROMPT_LENGTH)[0].strip() for line in lines)
    return [
        *sorted(filter(scripts_in, starts), key=lambda start: len(start) < _PROMPT_LENGTH // 2)[:_PROMPTS],
        *ENGLISH,
    ]


def continuations(model: Model, prompts: Sequence[str]) -> list[str]:
    return [one.text for one in generate(model, prompts, TOKENS, temperature=1, top_k=TOP_K)]


def fault(prompt: str, text: str) -> str | None:
    text = text.rstrip("\ufffd") or text  # the last character may only be cut short
    if "\ufffd" in text:
        return "is not valid UTF-8"
    own = scripts_in(prompt) | (JAPANESE if scripts_in(prompt) & JAPANESE else set())
    if sum(share for script, share in script_shares(Counter(text)).items() if script not in own) > 0.5:
        return "leaves the prompt's script"
    loops = (text[-size:] * _REPEATS for size in range(1, _LONGEST_LOOP + 1))
    return "repeats itself" if text and any(map(text.endswith, loops)) else None


def judged(prompts: Sequence[str], base: Sequence[str], adapted: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {"prompt": prompt, "base": old, "base_fault": fault(prompt, old), "adapted": new, "fault": fault(prompt, new)}
        for prompt, old, new in zip(prompts, base, adapted, strict=True)
    ]


def warnings(samples: Sequence[dict[str, Any]]) -> Iterator[str]:
    """Where the adapted model's text has a fault that the base's has not."""
    broken = [sample for sample in samples if sample["fault"] not in (None, sample["base_fault"])]
    for kind, count in Counter(sample["fault"] for sample in broken).items():
        prompt = next(sample["prompt"] for sample in broken if sample["fault"] == kind)
        yield (
            f"Warning: after {count} of {len(samples)} prompts, such as {prompt!r}, the model's text {kind}, unlike "
            "the base's. Read the samples in the report."
        )


@torch.no_grad()
def surprisals(model: Model, rows: Sequence[list[int]], skipped: Sequence[int] | None = None) -> list[torch.Tensor]:
    """For each row, the bits of each token after the first `skipped`, which are at least one."""
    found: dict[int, torch.Tensor] = {}
    for batch in batches(rows):
        states = model.states([rows[n] for n in batch]).last.split([len(rows[n]) for n in batch])
        firsts = [skipped[n] if skipped else 1 for n in batch]
        last = torch.cat([row[first - 1 : -1] for row, first in zip(states, firsts, strict=True)])
        scored = [rows[n][first:] for n, first in zip(batch, firsts, strict=True)]
        true = torch.tensor([i for row in scored for i in row], dtype=torch.long, device=model.device)
        nats = torch.zeros(len(true))
        for chunk in model.chunks(len(true)):
            nats[chunk] = torch.nn.functional.cross_entropy(model.logits(last[chunk]), true[chunk], reduction="none")
        found |= dict(zip(batch, (nats / log(2)).split([len(row) for row in scored]), strict=True))
    return [found[n] for n in range(len(rows))]


def bits(model: Model, prompts: Sequence[str], lines: Sequence[str], advance: Advance) -> NDArray[np.float64]:
    """Of each line after its prompt. The two are encoded as one text, as a user would give them."""
    rows, skipped = [], []
    for prompt, encoded in zip(prompts, model.text.encode(list(map(str.__add__, prompts, lines))), strict=True):
        row = [*model.start, *encoded.ids]
        first = len(model.start) + sum(end <= len(prompt) for _, end in encoded.offsets)
        over = max(0, len(row) - model.limit)
        rows.append(row[over:])
        skipped.append(max(1, first - over))
    totals = np.zeros(len(rows))
    for batch in batches(rows):
        each = surprisals(model, [rows[n] for n in batch], [skipped[n] for n in batch])
        totals[batch] = [float(row.sum()) for row in each]
        advance(len(batch))
    return totals


@torch.no_grad()
def likeliest_tokens(model: Model, prompts: Sequence[str], answers: Sequence[str]) -> list[dict[int, str]]:
    """For each answer, the piece that the model would write next, by the number of characters that it has read."""
    found = []
    for prompt, encoded in zip(prompts, model.text.encode(list(map(str.__add__, prompts, answers))), strict=True):
        lead = model.opening(prompt)
        row = [*lead, *encoded.ids][: model.limit]
        places = {end: len(lead) + n - 1 for end, n in encoded.borders().items() if end >= len(prompt)}
        places = {end: place for end, place in places.items() if place < len(row)}
        last = model.states([row]).last[list(places.values())]
        ids = [i for chunk in model.chunks(len(last)) for i in model.logits(last[chunk]).argmax(1).tolist()]
        found.append({end: model.tokens.pieces.get(i, "") for end, i in zip(places, ids, strict=True)})
    return found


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
        self.prompts = prompts_from(self.target)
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
                found.written = continuations(model, self.prompts)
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
        samples = judged(self.prompts, base.written, ours.written) if base.written else []
        return Quality(
            measured=True,
            kind=self.kind,
            text=self.lines.name,
            scores=scores,
            generated=[Generated(**sample) for sample in samples],
            notes=[*warnings(samples), *self.notes],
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
