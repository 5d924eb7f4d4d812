"""What two causal models are compared by: the bits that each needs for a text, and how it goes on from a prompt.

Bits per byte can be good while the text is not even UTF-8.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import log
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tokengraft.metrics.language import stand_ins
from tokengraft.model.generating import generate
from tokengraft.model.running import Model, batches
from tokengraft.progress import Advance
from tokengraft.vocab.scripts import JAPANESE, script_shares, scripts_in

ENGLISH = ["The city council said on Monday that", "To make a good cup of tea, you should"]
TOKENS, TOP_K = 24, 20
_FIRST_FEW, _LOST, _SLACK = 4, 1.5, 20  # tokens, a ratio, and bits for short lines. SmolLM2 stays under 1.2 times
_PROMPTS, _PROMPT_LENGTH = 4, 40
_LONGEST_LOOP, _REPEATS = 12, 6


def prompts_from(lines: Sequence[str]) -> list[str]:
    """The first words of built-in lines in the language of these, then English. A result quotes them."""
    starts = (line[:_PROMPT_LENGTH].rsplit(" ", len(line) > _PROMPT_LENGTH)[0].strip() for line in stand_ins(lines))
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


def _windows(row: list[int], first: int, limit: int) -> Iterator[tuple[list[int], int]]:
    """Stretches that fit the context, with the tokens to skip in each, so that all from `first` on are scored once."""
    while first < len(row):
        end = min(len(row), max(limit, first + (limit + 1) // 2))
        start = max(0, end - limit)
        yield row[start:end], first - start
        first = end


def bits(model: Model, prompts: Sequence[str], lines: Sequence[str], advance: Advance) -> NDArray[np.float64]:
    """Of each line after its prompt. The two are encoded as one text, as a user would give them."""
    rows, skipped, owners = [], [], []
    for n, encoded in enumerate(model.text.encode(list(map(str.__add__, prompts, lines)))):
        first = len(model.start) + sum(end <= len(prompts[n]) for _, end in encoded.offsets)
        for row, skip in _windows([*model.start, *encoded.ids], first, model.limit):
            rows.append(row)
            skipped.append(skip)
            owners.append(n)
    totals = np.zeros(len(lines))
    for batch in batches(rows) if rows else ():
        each = surprisals(model, [rows[n] for n in batch], [skipped[n] for n in batch])
        np.add.at(totals, [owners[n] for n in batch], [float(row.sum()) for row in each])
        advance(len(batch) * len(lines) / len(rows))
    return totals


def bits_after(model: Model, prompts: Sequence[str], endings: Sequence[str]) -> list[float]:
    """Of each ending after its prompt's own tokens, as when the model is to write on from there."""
    (lead,) = model.tokens.encode(["0"])  # it joins no phrase, and takes a space that is put before a text
    starts = [[*model.start, *ids][-model.limit // 2 :] for ids in model.tokens.encode(list(prompts))]
    rests = [ids[len(lead) :] for ids in model.tokens.encode([f"0{ending}" for ending in endings])]
    rows = [(start + rest)[: model.limit] for start, rest in zip(starts, rests, strict=True)]
    return [float(each.sum()) for each in surprisals(model, rows, list(map(len, starts)))]


def lost_at_the_start(model: Model, lines: Sequence[str]) -> list[bool]:
    """Whether each line needs far more bits at the very start of a text than after a line break.

    Attention rests on a text's first token. If that token cannot bear it, all that follows is misread.
    """
    rows = [ids[: min(TOKENS, model.limit - 1)] or model.start for ids in model.tokens.encode(list(lines))]
    # A sound model too sees little of the first token, so the next few are not scored.
    skipped = [max(1, min(_FIRST_FEW, len(row) // 2)) for row in rows]
    bare = surprisals(model, rows, skipped)
    led = surprisals(model, [model.start + row for row in rows], [len(model.start) + n for n in skipped])
    return [bool(one.sum() > _LOST * other.sum() + _SLACK) for one, other in zip(bare, led, strict=True)]


def bits_of_parts(model: Model, before: str, parts: Sequence[str]) -> list[float]:
    """Of each part of a text that fits the context. A token counts for the part in which it ends."""
    (encoded,) = model.text.encode([before + "".join(parts)])
    ends = [end for _, end in encoded.offsets if end > len(before)]
    row = [*model.start, *encoded.ids]
    (each,) = surprisals(model, [row], [len(row) - len(ends)])
    owners = np.searchsorted(list(accumulate(map(len, parts), initial=len(before))), ends) - 1
    return np.bincount(owners, each.numpy(), len(parts)).tolist()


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
