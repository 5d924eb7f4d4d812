"""One small class for using any tokenizer, and what each of its steps makes of a text."""

import operator
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import tokenizers

from tokengraft.errors import TokengraftError
from tokengraft.storage.locations import absolute, accessing, filesystem
from tokengraft.storage.store import write_whole
from tokengraft.vocab.configs import declared_tokens, named_tokens
from tokengraft.vocab.export.bare import with_tokenizer_json
from tokengraft.vocab.names import JSON, MODEL_CONFIGS, MODEL_NAMES, SETTINGS, TEKKEN, TOKENIZER_CONFIG, is_model_config
from tokengraft.vocab.source import fetch_tokenizer
from tokengraft.vocab.tokenizer_json import backend, read_json


def loadable_files(location: str) -> dict[str, bytes]:
    files = fetch_tokenizer(location)
    return with_tokenizer_json(
        {name: files[name] for name in files if name in MODEL_CONFIGS or not is_model_config(name)}
    )


def configured_backend(files: Mapping[str, bytes]) -> tokenizers.Tokenizer:
    """A tokenizer of the caller's own: tokenizer.json, with the tokens that transformers adds from the configs."""
    tokenizer = backend(files[JSON])
    present = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    declared = sorted({token.content: token for token in declared_tokens(files)}.values(), key=lambda token: token.id)
    added = [tokenizers.AddedToken(text, **flags) for _, _, text, flags in declared if flags or text not in present]
    present.update(token.content for token in added)
    added += [tokenizers.AddedToken(token, special=True) for token in named_tokens(files) if token not in present]
    tokenizer.add_tokens(added)
    tokenizer.encode_special_tokens = bool(read_json(files, TOKENIZER_CONFIG).get("split_special_tokens"))
    return tokenizer


def checked_text(text: str) -> str:
    """The library would answer a lone surrogate with a puzzling TypeError."""
    try:
        str.encode(text)
    except UnicodeEncodeError as error:
        raise TokengraftError(f"The text is not valid Unicode at character {error.start + 1}. Give UTF-8.") from None
    return text


class Tokenizer:
    """A tokenizer with the ids of its `tokenizer.json`, which are the rows of its model. Get one from `load`.

    No special token is added or dropped unless asked for, so that `decode` undoes `encode`.
    """

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = dict(files)
        self._backend = configured_backend(files)

    @classmethod
    def load(cls, location: str | os.PathLike[str]) -> Self:
        """Load from a hub id, a folder, a `.model`, `.json` or tiktoken rank file, or an `s3://` URL."""
        return cls(loadable_files(os.fspath(location)))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `load` and transformers read. A model may be there, but no other tokenizer."""
        target = absolute(os.fspath(folder))
        fs, root = filesystem(target)
        with accessing(target, "write"):
            names = sorted({JSON, TEKKEN, *MODEL_NAMES, *SETTINGS, *self._files})
            present = [name for name in names if fs.exists(f"{root}/{name}")]
            for name in present:
                if not is_model_config(name) and fs.cat_file(f"{root}/{name}") != self._files.get(name):
                    raise TokengraftError(
                        f"{target}/{name} belongs to another tokenizer. Move it away, or choose another folder."
                    )
        # The files that make a folder load come last.
        for name in sorted(self._files.keys() - present, key=lambda name: (name.endswith(".model"), name == JSON)):
            write_whole(f"{target}/{name}", self._files[name])

    @cached_property
    def vocab_size(self) -> int:
        """The number of tokens, special and added ones included."""
        return self._backend.get_vocab_size()

    def encode(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        """The text's ids. With `add_special_tokens`, inside the model's template, such as `[CLS] ... [SEP]`."""
        return self._backend.encode(checked_text(text), add_special_tokens=add_special_tokens).ids

    def decode(self, ids: Iterable[int], *, skip_special_tokens: bool = False) -> str:
        ids = list(map(operator.index, ids))
        for i in set(ids):
            self.id_to_token(i)  # the library would skip a strange id in silence
        return self._backend.decode(ids, skip_special_tokens=skip_special_tokens)

    def tokenize(self, text: str, *, add_special_tokens: bool = False) -> list[str]:
        """The token of each id that `encode` gives."""
        return list(map(self._backend.id_to_token, self.encode(text, add_special_tokens=add_special_tokens)))

    def detokenize(self, tokens: Iterable[str], *, skip_special_tokens: bool = False) -> str:
        ids = []
        for token in tokens:
            if (i := self.token_to_id(token)) is None:
                raise TokengraftError(f"{token!r} is not a token of this tokenizer. Give what `tokenize` returned.")
            ids.append(i)
        return self.decode(ids, skip_special_tokens=skip_special_tokens)

    def id_to_token(self, id: int) -> str:
        if not 0 <= id < 2**32 or (token := self._backend.id_to_token(id)) is None:
            raise TokengraftError(
                f"There is no id {id} among this tokenizer's {self.vocab_size:,}. Use the tokenizer that made the ids."
            )
        return token

    def token_to_id(self, token: str) -> int | None:
        """The token's id, or None if the vocabulary lacks it."""
        return self._backend.token_to_id(checked_text(token))


def _steps_before_the_model(tokenizer: tokenizers.Tokenizer, text: str, *, split: bool) -> tokenizers.Encoding:
    """The stretches that the model is given, and the added tokens between them, with offsets into the text itself.

    A Unigram model that knows nothing hands each stretch back whole, as an unknown token that keeps its text.
    """
    probe = tokenizers.Tokenizer(tokenizers.models.Unigram([("\0unknown\0", 0.0)], unk_id=0))
    probe.normalizer, probe.pre_tokenizer = tokenizer.normalizer, tokenizer.pre_tokenizer if split else None
    probe.add_tokens(list(tokenizer.get_added_tokens_decoder().values()))
    probe.encode_special_tokens = tokenizer.encode_special_tokens
    return probe.encode(text)


def steps_of(tokenizer: tokenizers.Tokenizer, text: str) -> dict[str, Any]:
    """Offsets count characters of `text`. A piece that the template adds has none."""
    encoded, words = tokenizer.encode(text), _steps_before_the_model(tokenizer, text, split=True)
    offsets = [
        None if added else span for added, span in zip(encoded.special_tokens_mask, encoded.offsets, strict=True)
    ]
    return {
        "text": text,
        "normalized": "".join(_steps_before_the_model(tokenizer, text, split=False).tokens),
        "pre_tokens": [{"text": word, "offsets": span} for word, span in zip(words.tokens, words.offsets, strict=True)],
        "pieces": list(map(tokenizer.id_to_token, encoded.ids)),
        "ids": encoded.ids,
        "offsets": offsets,
        "decoded": tokenizer.decode(
            [i for i, span in zip(encoded.ids, offsets, strict=True) if span], skip_special_tokens=False
        ),
    }
