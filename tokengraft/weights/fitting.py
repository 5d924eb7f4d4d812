"""Two ways to improve a causal model's new rows from text. Neither touches any other value."""

from collections.abc import Iterable, Sequence
from itertools import chain, cycle

import torch

from tokengraft.progress import working
from tokengraft.weights.language_model import LanguageModel, Window

STEP_TOKENS = 512
_RATE = 0.01  # as a share of a typical value in the rows


def _take(windows: Iterable[Window], tokens: int) -> list[Window]:
    """The next windows, until they hold this many tokens."""
    taken = []
    for window in windows:
        taken.append(window)
        tokens -= len(window) - 1
        if tokens <= 0:
            break
    return taken


@torch.no_grad()
def match_frequencies(model: LanguageModel, ids: Sequence[int], windows: Sequence[Window], tokens: int) -> None:
    """Shift each new output row until the model predicts its token as often as the text has it.

    Most models have no output bias. But the last hidden states h share a direction u with u·h ≈ 1, so adding b·u to
    a row acts as a bias of b. It is also short, and so leaves a tied input row nearly as it was.
    """
    new = torch.tensor(ids, device=model.device)
    weight, sample = model.matrices["output"], _take(windows, tokens)
    seen, states, rest, raw, logits = [], [], [], [], []
    hook = model.head.register_forward_hook(lambda _, given, made: seen.append((given[0], made[..., new])))
    with hook, working("Calibrating the new rows", sum(len(window) - 1 for window in sample)) as advance:
        for scores, targets, real in model.predict(sample):
            state, head = seen.pop()
            states.append(state[real].float())
            logits.append(scores[:, new].cpu())
            rest.append(scores.index_fill_(1, new, -torch.inf).logsumexp(1).cpu())
            raw.append(head[real][:, :8].float().cpu())
            advance(len(targets))
    h = torch.cat(states).double()
    moments = h.T @ h / len(h)
    ridge = 1e-3 * moments.diagonal().mean() * torch.eye(len(moments), device=h.device)
    u = torch.linalg.solve(moments + ridge, h.mean(0))
    # Some models scale or cap what their head gives.
    before, after = torch.cat(raw), torch.cat([scores[:, :8] for scores in logits])
    gain = (before * after).sum() / before.square().sum().clamp(min=1e-20)
    effects = ((h @ u).float().cpu() * gain).split([len(scores) for scores in logits])

    # Counting is far cheaper than predicting, so the frequencies come from all the text.
    counts = torch.bincount(torch.tensor([*chain.from_iterable(w[1:] for w in windows)]), minlength=len(weight))
    wanted = ((counts[new.cpu()] + 0.5) / (counts.sum() + 0.5 * len(ids)) * len(h)).log()
    bias = torch.zeros(len(ids))
    for _ in range(20):
        predicted = torch.full_like(bias, -torch.inf)
        for scores, others, effect in zip(logits, rest, effects, strict=True):
            shifted = scores + effect[:, None] * bias
            chances = shifted - torch.logaddexp(others, shifted.logsumexp(1))[:, None]
            predicted = torch.logaddexp(predicted, chances.logsumexp(0))
        bias += (wanted - predicted) / gain
    weight[new] += (bias.to(u)[:, None] * u).to(weight.dtype)


def train_rows(model: LanguageModel, ids: Sequence[int], windows: Sequence[Window], steps: int) -> None:
    """Adam on a float32 copy of the new rows alone, at a rate that falls to nothing."""
    new = torch.tensor(ids, device=model.device)
    matrices = list({matrix.data_ptr(): matrix for matrix in model.matrices.values()}.values())
    rows = [matrix[new].float().clone() for matrix in matrices]
    optimizer = torch.optim.Adam([{"params": [r], "lr": _RATE * r.square().mean().sqrt().item()} for r in rows])
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    stream = cycle(windows)
    for matrix in matrices:
        matrix.requires_grad_(True)
    with working("Training the new rows", steps) as advance, torch.enable_grad():
        for _ in range(steps):
            for logits, targets, real in model.predict(_take(stream, STEP_TOKENS)):
                # Learning that every text starts with a new token would cost every other language.
                later = real.nonzero()[:, 1] > 0
                torch.nn.functional.cross_entropy(logits, targets.where(later, -100), reduction="sum").backward()
            for matrix, copy in zip(matrices, rows, strict=True):
                copy.grad, matrix.grad = matrix.grad[new].float().nan_to_num(0, 0, 0), None
            optimizer.step()
            schedule.step()
            for matrix, copy in zip(matrices, rows, strict=True):
                matrix.data[new] = copy.to(matrix.dtype)
            advance(1)
    for matrix in matrices:
        matrix.requires_grad_(False)
