"""Training with SentencePiece, and the tokenizer.json of each of its four model types."""

import re
from collections.abc import Iterator
from itertools import chain

from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from tokengraft.errors import TokengraftError
from tokengraft.scratch.recipe import Options, Recipe
from tokengraft.scratch.text import MAX_LINE, TrainingText
from tokengraft.scratch.with_tokenizers import too_small
from tokengraft.vocab.formats.sentencepiece import tokenizer_json
from tokengraft.vocab.kinds.sentencepiece import PieceType
from tokengraft.vocab.tokenizer_json import Document, split_step
from tokengraft.vocab.trainer import train_sentencepiece

# The trainer skips a line that holds its own mark for an unknown character, and never learns a tab or a null.
UNLEARNABLE = ("▅", "\t", "\0")


def _options(recipe: Recipe) -> Options:
    options = recipe.trainer | recipe.model.options
    options["user_defined_symbols"] = [symbol.replace(" ", "▁") for symbol in options["user_defined_symbols"]]
    others = dict.fromkeys(recipe.specials)
    for role in ("unk", "pad", "bos", "eos"):
        token = recipe.roles.get(f"{role}_token", "")
        if token in others:  # a token can have only one role here, though more in tokenizer_config.json
            del others[token]
            options |= {f"{role}_id": recipe.specials.index(token), f"{role}_piece": token}
        else:
            options[f"{role}_id"] = -1
    # Control symbols take the ids that are left, in order.
    return options | {"control_symbols": list(others), "hard_vocab_limit": False, "max_sentence_length": 5 * MAX_LINE}


def _sees_only_words(options: Options) -> bool:
    """Whether words with their counts give the same model as the text. Unigram's seeds come from whole lines."""
    return (
        options["model_type"] != "unigram"
        and options.get("split_by_whitespace", True)
        and options.get("add_dummy_prefix", True)
        and not options.get("allow_whitespace_only_pieces")
    )


def _counted_words(text: TrainingText) -> Iterator[str]:
    """`word<TAB>count` lines. The trainer holds all its input, so with these its memory follows distinct words."""
    for count, words in text.words_by_count().items():
        # The trainer puts the space back, as its dummy prefix.
        if rows := [word.removeprefix(" ") for word in words if word != " "]:
            yield f"\t{count}\n".join(rows) + f"\t{count}"


def train_model(recipe: Recipe, text: TrainingText) -> bytes:
    options = _options(recipe)
    reserved = len(recipe.specials) + len(options["user_defined_symbols"])
    if options.get("byte_fallback"):
        reserved += 256
    # With too few ids the trainer fails before it counts the alphabet, or for char, drops characters in silence.
    options["vocab_size"] = max(recipe.vocab_size, reserved + 1)
    if options["model_type"] == "char":
        options["use_all_vocab"] = True
    if _sees_only_words(options):
        lines, options["input_format"] = _counted_words(text), "tsv"
    else:
        lines = chain.from_iterable(text.batches("Reading the corpus"))
        options["train_extremely_large_corpus"] = text.path.stat().st_size >= 2**30
    try:
        model = train_sentencepiece(lines, **options)
    except TokengraftError as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise too_small(recipe.vocab_size, int(needed[1])) from error
        raise
    if (size := len(ModelProto.FromString(model).pieces)) > recipe.vocab_size:
        raise too_small(recipe.vocab_size, size)
    return model


def convert_model(model: bytes) -> Document:
    proto = ModelProto.FromString(model)
    kind = proto.trainer_spec.model_type
    if kind == TrainerSpec.CHAR:  # a BPE in which nothing merges
        proto.trainer_spec.model_type = TrainerSpec.BPE
    document = tokenizer_json(proto)
    if kind == TrainerSpec.WORD:
        unknown = next(entry.piece for entry in proto.pieces if entry.type == PieceType.UNKNOWN)
        vocab = {entry.piece: i for i, entry in enumerate(proto.pieces)}
        document["model"] = {"type": "WordLevel", "vocab": vocab, "unk_token": unknown}
        document["added_tokens"] = [token for token in document["added_tokens"] if token["special"]]
        document["pre_tokenizer"] = split_step("▁[^▁]*")
    return document
