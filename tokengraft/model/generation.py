"""Judging what a model writes. Bits per byte can be good while the text is not even UTF-8."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tokengraft.vocab.scripts import JAPANESE, script_shares, scripts_in

ENGLISH = ["The city council said on Monday that", "To make a good cup of tea, you should"]
TOKENS, TOP_K = 24, 20
_PROMPTS, _PROMPT_LENGTH = 4, 40
_LONGEST_LOOP, _REPEATS = 12, 6


def prompts_from(lines: Sequence[str]) -> list[str]:
    """The first words of some lines, then English."""
    starts = (line[:_PROMPT_LENGTH].rsplit(" ", len(line) > _PROMPT_LENGTH)[0].strip() for line in lines)
    return [
        *sorted(filter(scripts_in, starts), key=lambda start: len(start) < _PROMPT_LENGTH // 2)[:_PROMPTS],
        *ENGLISH,
    ]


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
