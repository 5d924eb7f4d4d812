"""SentencePiece's `.model`, and the tokenizer.json that gives exactly its ids."""

import base64
import re
from collections import defaultdict
from collections.abc import Mapping

from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from tokengraft.vocab.configs import added_token
from tokengraft.vocab.formats.format import Format
from tokengraft.vocab.kinds.sentencepiece import PieceType, parse_model
from tokengraft.vocab.merging import splits
from tokengraft.vocab.names import MODEL, Files
from tokengraft.vocab.tokenizer_json import Document, Pair, new_document, replace_step, split_step

_STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}


def merges_by_score(scores: Mapping[str, float]) -> list[Pair]:
    """Every split of every piece, best score first.

    Among tied scores, which are runs of spaces, the longer piece goes first: that grows the leftmost run to its
    full length before the next begins, as SentencePiece does.
    """
    ranked = sorted(scores, key=lambda piece: (-scores[piece], -len(piece)))
    return [pair for piece in ranked for pair in splits(piece, scores.__contains__)]


def _normalizer(proto: ModelProto) -> Document:
    spec, steps = proto.normalizer_spec, []
    if spec.precompiled_charsmap:
        steps.append(
            {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(spec.precompiled_charsmap).decode()}
        )
    if spec.remove_extra_whitespaces:
        steps += [replace_step(" ", Regex=" {2,}"), replace_step("", Regex=r"\A | \z")]
    if spec.add_dummy_prefix:
        steps.append({"type": "Prepend", "prepend": "▁"})
    return {"type": "Sequence", "normalizers": [*steps, replace_step("▁", String=" ")]}


def _decoder(proto: ModelProto) -> Document:
    steps = [replace_step(" ", String="▁"), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if proto.normalizer_spec.add_dummy_prefix:
        steps.append(_STRIP)
    return {"type": "Sequence", "decoders": steps}


def with_metaspace(document: Document, scheme: str) -> Document:
    """A document without a dummy prefix, given one at the start of the "first" stretch of text, "always" or "never"."""
    prefix = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    rest, strip = document["pre_tokenizer"], [] if scheme == "never" else [_STRIP]
    return document | {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [prefix, rest]} if rest else prefix,
        "decoder": {"type": "Sequence", "decoders": document["decoder"]["decoders"] + strip},
    }


def tokenizer_json(proto: ModelProto, *, isolate: bool = False) -> Document:
    """With `isolate`, user-defined pieces are never added tokens."""
    spec = proto.normalizer_spec
    pieces, scores, of_type = [], [], defaultdict(list)
    for i, entry in enumerate(proto.pieces):
        pieces.append(entry.piece)
        scores.append(entry.score)
        of_type[entry.type].append(i)
    unknown = of_type[PieceType.UNKNOWN][0]
    user = {pieces[i]: i for i in of_type[PieceType.USER_DEFINED]}
    added = [added_token(i, pieces[i], special=True) for i in of_type[PieceType.UNKNOWN] + of_type[PieceType.CONTROL]]
    pre_tokenizer = None
    if user and (isolate or spec.add_dummy_prefix or spec.remove_extra_whitespaces or spec.precompiled_charsmap):
        # As added tokens they would be normalized themselves, or give the text after them a prefix of its own.
        pattern = "|".join(map(re.escape, sorted(user, key=lambda piece: (-len(piece), piece))))
        pre_tokenizer = split_step(pattern)
    else:
        added += [added_token(i, piece, special=False) for piece, i in user.items()]
    if proto.trainer_spec.model_type == TrainerSpec.BPE:
        model = {
            "type": "BPE",
            "unk_token": pieces[unknown],
            "fuse_unk": True,
            "ignore_merges": pre_tokenizer is not None,
            "vocab": {piece: i for i, piece in enumerate(pieces)},
            "merges": merges_by_score({pieces[i]: scores[i] for i in of_type[PieceType.NORMAL]}),
        }
    else:
        model = {"type": "Unigram", "unk_id": unknown, "vocab": list(map(list, zip(pieces, scores, strict=True)))}
    return new_document(
        added,
        normalizer=_normalizer(proto),
        pre_tokenizer=pre_tokenizer,
        post_processor=None,
        decoder=_decoder(proto),
        model=model | {"byte_fallback": proto.trainer_spec.byte_fallback},
    )


class SentencePieceModel(Format):
    """Its pieces have scores and types that tokenizer.json lacks, so its vocabulary writes it."""

    names = r".*\.model(\.v\w+)?"
    alone = MODEL

    def is_lone(self, content: bytes) -> bool:
        try:
            return any(entry.type == PieceType.UNKNOWN for entry in ModelProto.FromString(content).pieces)
        except DecodeError:
            return False

    def read(self, files: Files, name: str) -> Document:
        return tokenizer_json(parse_model(files[name])[0])

    def settings(self, files: Files, name: str) -> Document:
        processor = parse_model(files[name])[1]
        ids = {role: getattr(processor, f"{role}_id")() for role in ("unk", "bos", "eos", "pad")}
        return {f"{role}_token": processor.id_to_piece(i) for role, i in ids.items() if i >= 0}
