"""Where a model's configs give a token's id by number."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import cache, reduce
from importlib import resources
from operator import getitem
from typing import Any

from tokengraft.errors import TokengraftError
from tokengraft.vocab.names import CONFIG, Files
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
    return tomllib.loads(
        resources.files("tokengraft.vocab").joinpath("class_defaults.toml").read_text(encoding="utf-8")
    )


def value_at(document: Any, place: Place) -> Any:
    return reduce(getitem, place, document)


def key_of(place: Place) -> str:
    """As messages and settings name it, such as `vision_config.vocab_offset`."""
    return ".".join(key for key in place if isinstance(key, str))


def numbers_in(value: Any, place: Place) -> Iterator[Place]:
    if type(value) is int:
        yield place
    elif isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numbers_in(part, (*place, key))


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
            found = numbers_in(section[key], ())
            yield from ((*place, key, *inner) for inner in found if side is None or inner[1:2] == (side,))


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
