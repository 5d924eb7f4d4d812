"""The text that a causal model writes after prompts, and whether it ends it by itself."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers import DynamicCache, GenerationConfig, LogitsProcessorList

from tokengraft.model.loading import quiet
from tokengraft.model.running import Model, on_device
from tokengraft.progress import Advance

_ROWS, _GPU_ROWS = 96, 384  # of a batch
_BATCH_TOKENS = 16_000  # of a batch's cache
_PROMPT_VALUES = 12  # that are held for each token while a prompt is read, in units of the model's width
_ROUND = 8  # tokens, after which the rows that are finished leave the batch


class Written(NamedTuple):
    text: str
    ended: bool
    verbatim: str  # with its special tokens, and the one that ended it


def batch_rows(model: Model, length: int) -> int:
    """A GPU writes a token for hundreds of rows as quickly as for one, so they may fill half of its spare memory."""
    rows, tokens, config = _ROWS, _BATCH_TOKENS, model.config
    if model.device.type == "cuda" and config._attn_implementation == "sdpa":
        heads = getattr(config, "num_attention_heads", 1)
        keys = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) / heads
        values = 2 * config.num_hidden_layers * keys + _PROMPT_VALUES * config.hidden_size
        rows, tokens = _GPU_ROWS, int(model.spare_memory / 2 / (values * model.dtype.itemsize))
        tokens = min(tokens, 8 * _BATCH_TOKENS)
    return max(1, min(rows, tokens // max(1, length)))


def generate(
    model: Model,
    prompts: Sequence[str],
    tokens: int,
    *,
    temperature: float = 0.0,
    top_k: int = 50,
    seed: int = 0,
    enough: Callable[[str], bool] | None = None,
    advance: Advance = lambda _: None,
) -> list[Written]:
    """Up to `tokens` after each prompt: greedy, or sampled the same each time. `enough` says which texts may stop."""
    tokens = min(tokens, model.limit // 2)
    encoded = zip(prompts, model.tokens.encode(list(prompts)), strict=True)
    rows = [[*model.opening(prompt), *ids][tokens - model.limit :] for prompt, ids in encoded]
    sampling = [partial(_sampled, temperature, top_k)] if temperature else []
    # The model's own config may hold penalties and a temperature.
    model.network.generation_config = GenerationConfig(
        eos_token_id=sorted(model.stop_ids) or None, pad_token_id=model.start[0]
    )
    found: dict[int, Written] = {}
    waiting = sorted(range(len(rows)), key=lambda n: -len(rows[n]))
    with model.seeded(seed), torch.no_grad(), quiet(), model.head.register_forward_pre_hook(_contiguous):
        while waiting:
            count = batch_rows(model, len(rows[waiting[0]]) + tokens)
            batch, waiting = waiting[:count], waiting[count:]
            found |= zip(batch, _write(model, [rows[n] for n in batch], tokens, sampling, enough, advance), strict=True)
    return [found[n] for n in range(len(rows))]


def _contiguous(_: Any, given: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """The head gets a slice of the prompts' states. For that, torch would copy its frozen matrix for each prompt."""
    return given[0].contiguous(), *given[1:]


def _sampled(temperature: float, top_k: int, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """Makes a drawn token the likeliest. transformers would draw a random number for every id of the vocabulary."""
    best, ids = scores.topk(min(top_k, scores.shape[1]))
    return scores.scatter_(1, ids.gather(1, (best / temperature).softmax(1).multinomial(1)), torch.inf)


def _write(
    model: Model,
    rows: Sequence[list[int]],
    tokens: int,
    sampling: list[Any],
    enough: Callable[[str], bool] | None,
    advance: Advance,
) -> list[Written]:
    width = len(rows[0])
    ids = torch.tensor([[-1] * (width - len(row)) + row for row in rows], device=model.device)
    found: dict[int, Written] = {}
    live = list(range(len(rows)))
    cached: dict[str, DynamicCache] = {}
    while live:
        left = width + tokens - ids.shape[1]
        made = model.network.generate(
            ids.clamp(min=0),
            attention_mask=(ids >= 0).long(),
            max_new_tokens=min(_ROUND, left) if cached or left == tokens else left,
            return_dict_in_generate=True,
            logits_processor=LogitsProcessorList(sampling),
            **cached,
        )
        ids = torch.cat([ids, made.sequences[:, ids.shape[1] :]], 1)
        going = []
        for place, (n, new) in enumerate(zip(live, ids[:, width:].tolist(), strict=True)):
            found[n] = _decoded(model, rows[n], new, model.stop_ids)
            if not (found[n].ended or len(new) >= tokens or (enough and enough(found[n].text))):
                going.append(place)
        advance(len(live) - len(going))
        # The cache's name differs between versions of transformers.
        cached = {name: value for name, value in made.items() if _can_go_on(value)}
        if 0 < len(going) < len(live):
            _keep_rows(model, cached.values(), on_device(going, model.device))
        ids, live = ids[going], [live[place] for place in going]
    return [found[n] for n in range(len(rows))]


def _keep_rows(model: Model, caches: Iterable[DynamicCache], rows: torch.Tensor) -> None:
    """Qwen-VL and its kin also keep an offset of each row's places, outside the cache."""
    for cache in caches:
        cache.reorder_cache(rows)
    for module in model.network.modules():
        if vars(module).get("rope_deltas") is not None:
            module.rope_deltas = module.rope_deltas[rows]


def _can_go_on(cache: Any) -> bool:
    """Only attention's own cache serves another call. Other models read their text again, and end it in one call."""
    plain = ("DynamicLayer", "DynamicSlidingWindowLayer")
    if type(cache) is not DynamicCache or not cache.layers:
        return False
    return all(type(layer).__name__ in plain and layer.is_initialized for layer in cache.layers)


def _decoded(model: Model, prompt: list[int], new: list[int], stop_ids: Collection[int]) -> Written:
    end = next((n for n, i in enumerate(new) if i in stop_ids), len(new))

    def after_prompt(ids: list[int], skip_special_tokens: bool) -> str:
        """A decoder may strip the space that starts a text."""
        decode, before = model.tokens.tokenizer.decode, prompt[-8:]
        return decode([*before, *ids], skip_special_tokens)[len(decode(before, skip_special_tokens)) :]

    return Written(after_prompt(new[:end], True), end < len(new), after_prompt(new[: end + 1], False))
