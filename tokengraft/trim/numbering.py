"""Every place where a model's JSON files give an id by number, and those files with the ids renumbered."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cache, reduce
from importlib import resources
from operator import getitem
from typing import Any

from tokengraft.errors import TokengraftError
from tokengraft.vocab.names import ADDED_TOKENS, CONFIG, Files
from tokengraft.vocab.tokenizer_json import Document, read_json

Place = tuple[str | int, ...]  # the keys that lead to a value

# Narrower than the keys whose ids adapting spares: to rewrite a layer's or a language's number would do harm.
_ID_KEY = re.compile(
    r"(?!.*(codec|codebook|t2u))"
    r"(.*token_(ids?|index|idx)|.*suppress_tokens|.*words_ids|forced_decoder_ids|sequence_bias|(lang|task)_to_id"
    r"|(im|image|video|audio|vision)_(start|end|patch|col)_id|(bos|eos|pad|unk|mask|sep|cls)_(id|index|idx))"
)


@cache
def class_defaults() -> dict[str, Document]:
    return tomllib.loads(resources.files("tokengraft.trim").joinpath("defaults.toml").read_text(encoding="utf-8"))


def value_at(document: Any, place: Place) -> Any:
    return reduce(getitem, place, document)


def _numbers(value: Any, place: Place) -> Iterator[Place]:
    if type(value) is int:
        yield place
    elif isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _numbers(part, (*place, key))


def sections(config: Document, size: int, place: Place = ()) -> Iterator[tuple[Place, Document]]:
    """A config and those inside it, other than any with a vocabulary of its own, such as an audio codec's."""
    yield place, config
    for key, part in config.items():
        if isinstance(part, dict):
            own = part.get("vocab_size")
            if key == "text_config" or type(own) is not int or abs(own - size) < size / 10:
                yield from sections(part, size, (*place, key))


def config_places(config: Document, size: int) -> Iterator[Place]:
    for place, section in sections(config, size):
        for key in filter(_ID_KEY.fullmatch, section):
            # These two list pairs: a position and an id, and ids and a bias.
            side = {"forced_decoder_ids": 1, "sequence_bias": 0}.get(key)
            found = _numbers(section[key], ())
            yield from ((*place, key, *inner) for inner in found if side is None or inner[1:2] == (side,))


def _processor_places(processor: Document, place: Place) -> Iterator[Place]:
    yield from ((*place, role, 1) for role in ("cls", "sep") if role in processor)
    for name, token in processor.get("special_tokens", {}).items():
        yield from _numbers(token["ids"], (*place, "special_tokens", name, "ids"))
    for n, inner in enumerate(processor.get("processors", [])):
        yield from _processor_places(inner, (*place, "processors", n))


def tokenizer_places(document: Document) -> Iterator[Place]:
    """In tokenizer.json, outside its model."""
    yield from (("added_tokens", n, "id") for n in range(len(document.get("added_tokens") or [])))
    yield from [("padding", "pad_id")] if document.get("padding") else []
    yield from _processor_places(document.get("post_processor") or {}, ("post_processor",))


def renumbered(document: Document, places: Iterable[Place], new_ids: Mapping[int, int]) -> Document:
    """A copy. A number that is no id, such as -1 for no padding, stays."""
    document = deepcopy(document)
    for place in dict.fromkeys(places):
        old = value_at(document, place)
        value_at(document, place[:-1])[place[-1]] = new_ids.get(old, old)
    return document


def configs_in(files: Files, size: int) -> dict[str, Document]:
    """By name, with the ids that their classes would supply written out."""
    configs = {CONFIG: read_json(files, CONFIG)} if CONFIG in files else {}
    for name in files:
        if re.search(r"(config|params)[^/]*\.json$", name):
            with suppress(TokengraftError):  # no runtime reads an id from a damaged one either
                configs[name] = read_json(files, name)
    for _, section in sections(configs.get(CONFIG, {}), size):
        for key, default in class_defaults().get(str(section.get("model_type")), {}).items():
            # transformers takes `image_token_index` and `image_token_id` for one setting.
            if not {key, key.replace("_index", "_id"), key.replace("_id", "_index")} & section.keys():
                section[key] = deepcopy(default)
    return configs


def _resize(config: Document, size: int, kept: Sequence[int]) -> None:
    """A size or an offset becomes the number of kept ids below it, which also suits a table that ends early."""
    for _, section in sections(config, size):
        for key, value in section.items():
            # Others, such as `entity_vocab_size`, are about this vocabulary only if they are near its size.
            near = type(value) is int and (value > size / 2 if key == "vocab_size" else abs(value - size) < size / 10)
            if "vocab" in key and near:
                section[key] = bisect_left(kept, value)


def renumbered_configs(files: Files, size: int, kept: Sequence[int]) -> dict[str, Document]:
    """The configs of a tokenizer of `size` ids, for when only `kept` are left."""
    new_ids, edited = {old: new for new, old in enumerate(kept)}, {}
    for name, config in configs_in(files, size).items():
        edited[name] = config = renumbered(config, config_places(config, size), new_ids)
        _resize(config, size, kept)
        if decoder := config.get("added_tokens_decoder"):
            config["added_tokens_decoder"] = {str(new_ids[int(i)]): token for i, token in decoder.items()}
    model = edited.get(CONFIG, {})
    if "model_type" in model and not any("vocab_size" in section for _, section in sections(model, len(kept))):
        (model.get("text_config") or model)["vocab_size"] = len(kept)  # or the class's default would hold
    if ADDED_TOKENS in files:
        edited[ADDED_TOKENS] = {token: new_ids[int(i)] for token, i in read_json(files, ADDED_TOKENS).items()}
    return edited


def position_offset(config: Document) -> int | None:
    """The padding id, if the model may count positions from it, as RoBERTa and its kin do."""
    pad, positions = config.get("pad_token_id"), config.get("max_position_embeddings")
    rotary = any("rope" in key or "rotary" in key for key in config)
    return pad if type(pad) is int and type(positions) is int and 0 <= pad < positions and not rotary else None
