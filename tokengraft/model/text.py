"""Text as a model's tokens, and the places at which two tokenizers have read the same text."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from tokenizers import Tokenizer

from tokengraft.vocab.load import LoadedTokenizer
from tokengraft.vocab.names import SPECIAL_TOKENS, TOKENIZER_CONFIG
from tokengraft.vocab.tokenizer_json import Document, json_object, read_json, unknown_id

Role = Literal["query", "document"]
_PROMPT_NAMES = {"query": ["query"], "document": ["document", "passage", "corpus"]}


class Encoded(NamedTuple):
    ids: list[int]
    offsets: list[tuple[int, int]]  # in characters

    def borders(self) -> dict[int, int]:
        """The number of tokens read, by the number of characters, wherever a token ends with a whole character."""
        ends = {}
        for n, (_, end) in enumerate(self.offsets, 1):
            if n == len(self.ids) or self.offsets[n][0] >= end:
                ends[end] = n
        return ends


def shared_borders(first: Encoded, second: Encoded) -> list[tuple[int, int]]:
    """How many tokens each has read, wherever both end a token at the same character."""
    others = second.borders()
    return [(count, others[end]) for end, count in first.borders().items() if end in others]


def is_phrase(text: str) -> bool:
    """Whether a token's text spans words."""
    return " " in text.strip()


def special_token(files: Mapping[str, bytes], role: str) -> str | None:
    """As the configs name it."""
    token = (read_json(files, SPECIAL_TOKENS) | read_json(files, TOKENIZER_CONFIG)).get(f"{role}_token")
    return token.get("content") if isinstance(token, dict) else token


class Preprocessing:
    """What sentence-transformers does to a text before its tokenizer reads it. For any other model, nothing."""

    def __init__(self, files: Mapping[str, bytes | Path]) -> None:
        def config(name: str) -> Document:
            content = files.get(name, b"{}")
            return json_object(content.read_bytes() if isinstance(content, Path) else content)

        whole = config("config_sentence_transformers.json")
        self._prompts, self._default = whole.get("prompts") or {}, whole.get("default_prompt_name")
        self._lower_case = bool(config("sentence_bert_config.json").get("do_lower_case"))

    def prepare(self, text: str, role: Role) -> str:
        names = [*_PROMPT_NAMES[role], self._default]
        text = next(filter(None, map(self._prompts.get, names)), "") + text
        return text.lower() if self._lower_case else text


class TextEncoder:
    def __init__(self, tokens: LoadedTokenizer) -> None:
        self.tokens, self.unknown = tokens, unknown_id(tokens.document)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """Without the post-processor, which would trim the spaces off the offsets."""
        whole = self.tokens.tokenizer
        plain = Tokenizer(whole.model)
        plain.normalizer, plain.pre_tokenizer = whole.normalizer, whole.pre_tokenizer
        plain.add_tokens([token for _, token in sorted(whole.get_added_tokens_decoder().items())])
        return plain

    def encode(self, texts: Sequence[str]) -> list[Encoded]:
        return [Encoded(one.ids, one.offsets) for one in self._tokenizer.encode_batch(list(texts))]

    @cached_property
    def specials(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer puts before a text, and after it."""
        encoded = self.tokens.tokenizer.encode("a")
        inner = [n for n, sequence in enumerate(encoded.sequence_ids) if sequence is not None]
        return encoded.ids[: inner[0]], encoded.ids[inner[-1] + 1 :]

    @property
    def adds_no_start(self) -> bool:
        """Whether a text's own token comes first. A lone `.model` gets its start token from transformers' class."""
        return not self.specials[0] and not self.tokens.model_file

    def texts(self, ids: Sequence[int]) -> dict[int, str]:
        """What each stands for inside a text. A decoder may strip the space that starts one."""
        (lead,) = self.tokens.encode(["a"])
        decoded = self.tokens.tokenizer.decode_batch([lead, *([*lead, i] for i in ids)], skip_special_tokens=False)
        return {i: text[len(decoded[0]) :] for i, text in zip(ids, decoded[1:], strict=True)}

    def readable(self, texts: Sequence[str]) -> list[str]:
        """Those that give tokens, and no unknown one. A model's figures for the others mean nothing."""
        encoded = self.tokens.encode(list(texts))
        return [text for text, ids in zip(texts, encoded, strict=True) if ids and self.unknown not in ids]
