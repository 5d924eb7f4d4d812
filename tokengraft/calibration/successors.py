"""What follows each pair of tokens in a text: a bigram and a trigram model to draw from.

A model's pass over one token costs as much as counting a thousand. Taking all that ever followed a context as its
targets, and not only the token that follows it here, lets a short pass learn from the whole text.
"""

from collections.abc import Sequence
from itertools import chain

import torch

from tokengraft.calibration.language_model import Window

_DRAWS = (24, 8)  # given the last token, and given the last two
_SHIFT = 32


def contexts(windows: Sequence[Window]) -> torch.Tensor:
    """For each token that the windows predict, the two before it as one number, which sorts by the last of them."""
    last = torch.tensor([*chain.from_iterable(window[:-1] for window in windows)])
    earlier = torch.tensor([*chain.from_iterable([window[0], *window[:-2]] for window in windows)])
    return last << _SHIFT | earlier


class Successors:
    def __init__(self, windows: Sequence[Window]) -> None:
        self.contexts, order = contexts(windows).sort(stable=True)
        self.tokens = torch.tensor([*chain.from_iterable(window[1:] for window in windows)])[order]
        self.random = torch.Generator().manual_seed(0)

    def draw(self, seen: torch.Tensor) -> torch.Tensor:
        """A row of next tokens for each of these contexts, which must occur in the text."""
        last, drawn = seen >> _SHIFT << _SHIFT, []
        for count, bounds in zip(_DRAWS, [(last, last + (1 << _SHIFT)), (seen, seen + 1)], strict=True):
            low, high = (torch.searchsorted(self.contexts, bound)[:, None] for bound in bounds)
            drawn.append(low + torch.randint(2**62, (len(seen), count), generator=self.random) % (high - low))
        return self.tokens[torch.cat(drawn, 1)]
