"""A model's JSON files with their ids renumbered."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial

from tokengraft.vocab.names import CONFIG
from tokengraft.vocab.numbering import Numbering, Place, mapped, value_at
from tokengraft.vocab.tokenizer_json import Document


def _processor_places(processor: Document, place: Place) -> Iterator[Place]:
    yield from ((*place, role, 1) for role in ("cls", "sep") if role in processor)
    for name, token in processor.get("special_tokens", {}).items():
        yield from ((*place, "special_tokens", name, "ids", n) for n in range(len(token["ids"])))
    for n, inner in enumerate(processor.get("processors", [])):
        yield from _processor_places(inner, (*place, "processors", n))


def tokenizer_places(document: Document) -> Iterator[Place]:
    """In tokenizer.json, outside its model."""
    yield from (("added_tokens", n, "id") for n in range(len(document.get("added_tokens") or [])))
    if document.get("padding"):
        yield "padding", "pad_id"
    yield from _processor_places(document.get("post_processor") or {}, ("post_processor",))


def renumbered(document: Document, places: Iterable[Place], new_ids: Mapping[int, int]) -> Document:
    """A copy. A number that is no id, such as -1 for no padding, stays."""
    document = deepcopy(document)
    for place in dict.fromkeys(places):
        old = value_at(document, place)
        value_at(document, place[:-1])[place[-1]] = new_ids.get(old, old)
    return document


def _trimmed_copy(copy: Document, new_ids: Mapping[int, int]) -> Document:
    if all(type(i) is int for i in copy.values()):
        return {token: new_ids[i] for token, i in copy.items() if i in new_ids}
    return {str(new_ids[int(i)]): token for i, token in copy.items() if i.isdecimal() and int(i) in new_ids}


def renumbered_configs(numbering: Numbering, rows: int, kept: Sequence[int]) -> dict[str, Document]:
    """The configs of a model with `rows` ids, for when only `kept` are left."""
    new_ids, configs = {old: new for new, old in enumerate(kept)}, deepcopy(numbering.configs)
    numbering.refuse_unknown(lambda _, i: new_ids.get(i) != i, "Trimming")

    def new_id(i: int) -> int:
        """A number that is no id, such as -1 for no padding, stays. One just past the rows keeps its distance."""
        return i - rows + len(kept) if rows <= i < 1.01 * rows else new_ids.get(i, i)

    for value in numbering.with_role("id", "offset", "size", "copy"):
        section, key = value_at(configs[value.file], value.place[:-1]), value.place[-1]
        if value.role == "copy":
            section[key] = _trimmed_copy(section[key], new_ids)
        elif value.role == "size":  # the number of kept ids below it, which also suits a table that ends early
            section[key] = mapped(key, section[key], partial(bisect_left, kept))
        else:
            section[key] = mapped(key, section[key], new_id)
    model = configs.get(CONFIG, {})
    sections = numbering.sections(numbering.configs.get(CONFIG, {}))
    has_size = any("vocab_size" in section and own is None for _, section, own in sections)
    if model.get("model_type") not in (None, "model2vec") and not has_size:
        (model.get("text_config") or model)["vocab_size"] = len(kept)  # or the class's default would hold
    return configs


def position_offset(config: Document) -> int | None:
    """The padding id, if the model may count positions from it, as RoBERTa and its kin do."""
    pad, positions = config.get("pad_token_id"), config.get("max_position_embeddings")
    rotary = any("rope" in key or "rotary" in key for key in config)
    return pad if type(pad) is int and type(positions) is int and 0 <= pad < positions and not rotary else None


def last_fixed_id(config: Document) -> int:
    """The highest id that the model's code has as a number. Grounding DINO's splits its prompt at `.` and `?`."""
    in_code = 1029 if config.get("model_type") in ("grounding-dino", "mm-grounding-dino") else 0
    return max(in_code, position_offset(config) or 0)
