"""What tiktoken's rank files and tekken.json share: pieces are raw bytes, and a piece's id is also its merge rank."""

from collections.abc import Mapping
from itertools import repeat

from tokenizers import Regex

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import added_token, declared_tokens, post_processor
from tokengraft.vocab.formats.format import Format, misplaced
from tokengraft.vocab.names import JSON, TOKENIZER_CONFIG, Files
from tokengraft.vocab.tokenizer_json import (
    BYTE_LEVEL,
    Document,
    merge_pairs,
    merges_by_id,
    new_document,
    read_json,
    spell_bytes,
    split_step,
)

_LONGEST = 10_000  # finding a piece's merges takes the square of its length


def ordinary_ids(document: Document) -> dict[str, int]:
    """The pieces that are not added tokens, in the order of their ids."""
    vocab, added = document["model"]["vocab"], {token["content"] for token in document.get("added_tokens") or []}
    return {piece: vocab[piece] for piece in sorted(vocab, key=vocab.__getitem__) if piece not in added}


def _late_merges(document: Document) -> list[str]:
    """The pieces whose merge comes right after that of a piece with a higher id."""
    made = list(map("".join, merge_pairs(document["model"])))
    ids = list(map(document["model"]["vocab"].get, made, repeat(-1)))
    return [] if ids == sorted(ids) else [made[n] for n in range(1, len(ids)) if ids[n] < ids[n - 1]]


def _check_pattern(pattern: str, name: str) -> None:
    try:
        Regex(pattern)
    except Exception as error:  # the library raises nothing more exact
        raise TokengraftError(f"The split pattern of {name} is not a valid regex ({error}). Mend it.") from error


class RankedFormat(Format):
    ranks_by_id = True

    def ids(self, content: bytes) -> dict[str, int]:
        """The id of each ordinary piece, as tokenizer.json spells it."""
        raise NotImplementedError

    def differences(self, content: bytes, document: Document) -> list[str]:
        if "merges" not in document["model"]:
            return [f"{JSON} is not BPE"]
        return list(misplaced(self.ids(content), document)) or _late_merges(document)

    def converted(self, files: Files, name: str, pattern: str, special: Mapping[int, str]) -> Document:
        """The tokenizer.json that gives tiktoken's ids. Tokens that the configs declare take the place of `special`."""
        ids, declared = self.ids(files[name]), declared_tokens(files)
        if lacking := sum(spell_bytes(bytes([byte])) not in ids for byte in range(256)):
            raise TokengraftError(f"{name} is damaged: it lacks {lacking} of the 256 bytes. Fetch it again.")
        if max(map(len, ids)) > _LONGEST:
            raise TokengraftError(f"{name} is damaged: it has a piece of over {_LONGEST:,} bytes. Fetch it again.")
        _check_pattern(pattern, name)
        taken, names = set(ids.values()), {token.content for token in declared}
        added = {i: added_token(i, text, special=True) for i, text in special.items() if text not in names}
        added |= {i: added_token(i, text, special=True) | flags for _, i, text, flags in declared}
        if clashes := [token["content"] for i, token in added.items() if i in taken or token["content"] in ids]:
            raise TokengraftError(
                f"{clashes[0]!r} is an added or special token, but {name} has an ordinary piece with that text or id. "
                "Give a folder whose files belong together."
            )
        if (size := max([*taken, *added]) + 1) > 2 * (len(taken) + len(added)):
            raise TokengraftError(f"{name} is damaged: most ids below {size:,} have no piece. Fetch it again.")
        for i in set(range(size)) - taken - added.keys():  # tokenizer.json cannot leave an id out
            added[i] = added_token(i, f"<|unassigned_{i}|>", special=True)
        every = ids | {token["content"]: i for i, token in added.items()}
        # The library numbers added tokens from the end of the vocabulary, unless they are entered in it.
        vocab = ids if max(taken) < len(taken) else dict(sorted(every.items(), key=lambda entry: entry[1]))
        stated = {key: value for key, value in read_json(files, TOKENIZER_CONFIG).items() if value is not None}
        split = split_step(pattern)
        return new_document(
            added.values(),
            normalizer=None,
            pre_tokenizer={"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL]},
            post_processor=post_processor(self.settings(files, name) | stated, every),
            decoder=BYTE_LEVEL,
            model={"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": merges_by_id(ids)},
        )
