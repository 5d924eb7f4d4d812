"""What a causal model makes of a text."""

from collections.abc import Sequence
from math import log

import numpy as np
import torch
from numpy.typing import NDArray

from tokengraft.model.running import Model, batches
from tokengraft.progress import Advance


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
