"""The trimmed tokenizer's files."""

from bisect import bisect_left
from collections.abc import Collection, Sequence

from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tokengraft.results.id_map import write_id_map
from tokengraft.trim.base import TrimBase
from tokengraft.trim.numbering import renumbered, renumbered_configs, tokenizer_places
from tokengraft.vocab.export.configs import carried, dumps_tokenizer
from tokengraft.vocab.export.copies import rewritten
from tokengraft.vocab.names import ADDED_TOKENS, ID_MAP, JSON, MODEL
from tokengraft.vocab.numbering import Numbering
from tokengraft.vocab.tokenizer_json import Document, dumps_config, merge_pairs, read_json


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
