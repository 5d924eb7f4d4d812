"""The trimmed tokenizer's files, with their ids renumbered."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial

from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tokengraft.results.base import write_id_map
from tokengraft.trim.base import TrimBase, tokenizer_places
from tokengraft.vocab.export.classes import refuse_own_code
from tokengraft.vocab.export.configs import carried, rewritten
from tokengraft.vocab.names import ADDED_TOKENS, CONFIG, ID_MAP, JSON, MODEL
from tokengraft.vocab.numbering import Numbering, Place, mapped, value_at
from tokengraft.vocab.tokenizer_json import Document, dumps_config, dumps_tokenizer, merge_pairs, read_json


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


def trimmed_document(original: TrimBase, kept: Sequence[int]) -> Document:
    new_ids, model = {old: new for new, old in enumerate(kept)}, dict(original.document["model"])
    if original.algorithm == "Unigram":
        model["vocab"] = [entry for i, entry in enumerate(model["vocab"]) if i in new_ids]
        model["unk_id"] = new_ids.get(model.get("unk_id", -1))
    else:
        listed = sorted((new_ids[i], piece) for piece, i in model["vocab"].items() if i in new_ids)
        model["vocab"] = vocab = {piece: i for i, piece in listed}
        if original.algorithm == "BPE":
            model["merges"] = [
                merge
                for merge, (left, right) in zip(model["merges"], merge_pairs(model), strict=True)
                if left in vocab and right in vocab and original.joined(left, right) in vocab
            ]
    rest = original.document | {"model": None}
    if added := rest.get("added_tokens"):
        rest["added_tokens"] = [token for token in added if token["id"] in new_ids]
    return renumbered(rest, tokenizer_places(rest), new_ids) | {"model": model}


def _trimmed_model(old: ModelProto, dropped: Collection[str]) -> bytes:
    """By piece and not by id, so that ids stay as far from tokenizer.json's as they were, as XLM-R's class expects."""
    # No self-test is carried over: older releases would refuse a model that splits its samples otherwise.
    proto = ModelProto(**{field.name: value for field, value in old.ListFields() if field.name.endswith("_spec")})
    new_ids = {i: new for new, i in enumerate(i for i, entry in enumerate(old.pieces) if entry.piece not in dropped)}
    proto.pieces.extend(old.pieces[i] for i in new_ids)
    proto.trainer_spec.vocab_size = len(new_ids)
    for role in ("unk_id", "bos_id", "eos_id", "pad_id"):
        if (i := getattr(proto.trainer_spec, role)) != new_ids.get(i, i):
            setattr(proto.trainer_spec, role, new_ids[i])
    return proto.SerializeToString(deterministic=True)


def trimmed_files(original: TrimBase, kept: Sequence[int]) -> tuple[dict[str, bytes], list[str]]:
    """The files, and notes on those of the base's that are left out."""
    refuse_own_code(original.files)
    base, tokens, document = original.files, original.tokens, trimmed_document(original, kept)
    dropped = {original.pieces[i] for i in original.pieces.keys() - set(kept)}
    files = carried(base, dropped, 0, {})
    numbering = Numbering(files, tokens.size, original.special)
    configs = renumbered_configs(numbering, original.rows, kept)
    if ADDED_TOKENS in files:
        configs[ADDED_TOKENS] = {text: bisect_left(kept, int(i)) for text, i in read_json(files, ADDED_TOKENS).items()}
    for name, config in configs.items():
        if config != read_json(files, name):
            files[name] = dumps_config(config)
    files |= {JSON: dumps_tokenizer(document), ID_MAP: write_id_map(kept, original.pieces)}
    model = {MODEL: _trimmed_model(original.model.proto, dropped)} if original.model else {}
    copies, notes = rewritten(base, model, document)
    return files | copies, notes
