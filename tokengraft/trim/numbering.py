"""A model's JSON files with their ids renumbered."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy

from tokengraft.vocab.names import ADDED_TOKENS, CONFIG, Files
from tokengraft.vocab.numbering import Place, config_places, configs_in, numbers_in, sections, value_at
from tokengraft.vocab.tokenizer_json import Document, read_json


def _processor_places(processor: Document, place: Place) -> Iterator[Place]:
    yield from ((*place, role, 1) for role in ("cls", "sep") if role in processor)
    for name, token in processor.get("special_tokens", {}).items():
        yield from numbers_in(token["ids"], (*place, "special_tokens", name, "ids"))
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
