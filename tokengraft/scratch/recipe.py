"""A recipe: the blocks of a tokenizer, checked to fit together, and their counterparts in the tokenizers library."""

import re
from typing import Any

import tokenizers
from pydantic import BaseModel

from tokengraft.errors import TokengraftError
from tokengraft.scratch.catalog import ROLES, SENTENCEPIECE, Options

_MODULES = {
    "normalizers": tokenizers.normalizers,
    "pre_tokenizers": tokenizers.pre_tokenizers,
    "post_processor": tokenizers.processors,
    "decoder": tokenizers.decoders,
}


class Block(BaseModel):
    type: str
    options: Options = {}


class Recipe(BaseModel):
    """Its fields are the sections of the file. It has no name, so that the same blocks share a cache key."""

    normalizers: list[Block] = []
    pre_tokenizers: list[Block] = []
    model: Block
    trainer: Options
    special_tokens: Options = {}
    post_processor: list[Block] = []
    decoder: list[Block] = []
    filter: Options = {}
    transformers: Options = {}

    @property
    def vocab_size(self) -> int:
        return self.trainer["vocab_size"]

    @property
    def specials(self) -> list[str]:
        return self.special_tokens.get("tokens", [])

    @property
    def roles(self) -> dict[str, str]:
        return {role: self.special_tokens[role] for role in ROLES if role in self.special_tokens}

    @property
    def min_character_count(self) -> int | None:
        return self.filter.get("min_character_count")

    @property
    def is_sentencepiece(self) -> bool:
        return self.model.type == SENTENCEPIECE

    @property
    def is_byte_level(self) -> bool:
        return any(block.type == "ByteLevel" for block in self.pre_tokenizers)

    @property
    def affixes(self) -> Options:
        """The model's marks for the inside or the end of a word."""
        given = {key: value for key, value in self.model.options.items() if key.endswith(("_prefix", "_suffix"))}
        return ({"continuing_subword_prefix": "##"} if self.model.type == "WordPiece" else {}) | given

    def component(self, section: str) -> Any:
        """A section's blocks as one object of the library's, or None if it has none."""
        module, made = _MODULES[section], []
        for block in getattr(self, section):
            options = dict(block.options)
            if block.type == "TemplateProcessing":
                options = self._template(**options)
            try:
                if "regex" in options:
                    options["pattern"] = tokenizers.Regex(options.pop("regex"))
                made.append(getattr(module, block.type)(**options))
            except Exception as error:  # the library raises nothing more exact
                raise TokengraftError(f"{section}: the {block.type} block is not valid: {error}.") from error
        return module.Sequence(made) if len(made) > 1 else made[0] if made else None

    def _template(self, single: str, pair: str | None = None) -> Options:
        # The library's default for a pair has no special tokens at all. This repeats the single template instead.
        second = [re.sub(r":\d+$", "", part).replace("$A", "$B") + ":1" for part in single.split()]
        templates = {"single": single.split(), "pair": pair.split() if pair else single.split() + second}
        used = set()
        for key, texts in (("single", ["$A"]), ("pair", ["$A", "$B"])):
            names = [re.sub(r":\d+$", "", part) for part in templates[key]]
            used.update(names)
            if strange := [name for name in names if name not in texts + self.specials]:
                raise TokengraftError(
                    f"post_processor.{key} cannot hold {strange[0]!r}. Choose from: {', '.join(texts + self.specials)}."
                )
            if not set(texts) <= set(names):
                raise TokengraftError(f"post_processor.{key} must hold {' and '.join(texts)}.")
        return templates | {"special_tokens": [(token, i) for i, token in enumerate(self.specials) if token in used]}

    def untrained(self) -> tokenizers.Tokenizer:
        """What training needs: the model, and the steps before it."""
        options = dict(self.model.options)
        if self.model.type != "Unigram" and "unk_token" in self.roles:
            options["unk_token"] = self.roles["unk_token"]
        tokenizer = tokenizers.Tokenizer(getattr(tokenizers.models, self.model.type)(**options))
        tokenizer.normalizer, tokenizer.pre_tokenizer = self.component("normalizers"), self.component("pre_tokenizers")
        return tokenizer

    def _check_decoder(self) -> None:
        decoders = {block.type: block.options for block in self.decoder}
        if self.is_byte_level and not self.is_sentencepiece and "ByteLevel" not in decoders:
            raise TokengraftError("decoder must hold a ByteLevel block, as pre_tokenizers does. Add one.")
        for name, key, default, mark in (
            ("WordPiece", "prefix", "##", self.affixes.get("continuing_subword_prefix")),
            ("BPEDecoder", "suffix", "</w>", self.affixes.get("end_of_word_suffix")),
        ):
            if mark and name in decoders and decoders[name].get(key, default) != mark:
                raise TokengraftError(f"decoder.{key} must be {mark!r}, as in [model]. Make the two the same.")

    def check(self) -> None:
        """Refuse blocks that do not fit together, before any text is read."""
        reserved = [*self.specials, *self.trainer.get("user_defined_symbols", [])]
        if twice := [token for token in reserved if reserved.count(token) > 1]:
            raise TokengraftError(
                f"{twice[0]!r} is named twice in special_tokens.tokens and the user-defined symbols. Remove one."
            )
        for role, token in self.roles.items():
            if token not in self.specials:
                raise TokengraftError(
                    f"special_tokens.{role} cannot be {token!r}. Add it to special_tokens.tokens, "
                    f"or choose from: {', '.join(self.specials)}."
                )
        if "unk_token" not in self.roles and not (self.is_byte_level and self.model.type in ("BPE", "Unigram")):
            raise TokengraftError(
                "special_tokens.unk_token is missing. Without it, text that training never saw would be lost."
            )
        if self.model.type not in ("BPE", "WordPiece") and self.filter.get("fit_alphabet"):
            raise TokengraftError("filter.fit_alphabet needs another model.type. Choose from: BPE, WordPiece.")
        if self.is_byte_level and (self.filter.get("fit_alphabet") or "limit_alphabet" in self.trainer):
            raise TokengraftError(
                "A byte-level alphabet is all 256 bytes. Remove trainer.limit_alphabet and filter.fit_alphabet."
            )
        if self.trainer.get("byte_fallback") and self.model.options.get("model_type") == "word":
            raise TokengraftError("trainer.byte_fallback needs another model_type. Choose from: bpe, unigram, char.")
        self._check_decoder()
        for section in _MODULES:
            if self.component(section) is not None and self.is_sentencepiece and section != "post_processor":
                raise TokengraftError(f"{section}: SentencePiece has its own. Remove it, and use options in [trainer].")
