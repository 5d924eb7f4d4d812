"""A recipe: the blocks that it may name, which are the libraries' own, and the checks that they fit together."""

import re
from typing import Annotated, Any, Literal

import tokenizers
from pydantic import BaseModel, Field

from tokengraft.errors import TokengraftError
from tokengraft.settings.forms import MAX_PIECES

Options = dict[str, Any]

Text = Annotated[str, Field(min_length=1)]
Character = Annotated[str, Field(min_length=1, max_length=1)]
Count = Annotated[int, Field(ge=0, le=2**31 - 1)]
Positive = Annotated[Count, Field(ge=1)]
Shrinking = Annotated[float, Field(ge=0.5, le=0.95)]
Behavior = Literal["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
Side = Literal["left", "right"]

SENTENCEPIECE = "SentencePiece"
ROLES = ("unk_token", "pad_token", "bos_token", "eos_token", "cls_token", "sep_token", "mask_token")

_MATCH = {"pattern": Text, "regex": Text}  # a block takes one of the two
_METASPACE = {"replacement": Character, "prepend_scheme": Literal["always", "first", "never"], "split": bool}

BLOCKS: dict[str, dict[str, Options]] = {
    "normalizers": {
        "BertNormalizer": {"clean_text": bool, "handle_chinese_chars": bool, "strip_accents": bool, "lowercase": bool},
        "Lowercase": {},
        "NFC": {},
        "NFD": {},
        "NFKC": {},
        "NFKD": {},
        "Nmt": {},
        "Prepend": {"prepend": Text},
        "Replace": _MATCH | {"content": str},
        "Strip": {"left": bool, "right": bool},
        "StripAccents": {},
    },
    "pre_tokenizers": {
        "BertPreTokenizer": {},
        "ByteLevel": {"add_prefix_space": bool, "use_regex": bool},
        "CharDelimiterSplit": {"delimiter": Character},
        "Digits": {"individual_digits": bool},
        "FixedLength": {"length": Positive},
        "Metaspace": _METASPACE,
        "Punctuation": {"behavior": Behavior},
        "Split": _MATCH | {"behavior": Behavior, "invert": bool},
        "UnicodeScripts": {},
        "Whitespace": {},
        "WhitespaceSplit": {},
    },
    "model": {
        "BPE": {"continuing_subword_prefix": Text, "end_of_word_suffix": Text, "fuse_unk": bool, "ignore_merges": bool},
        SENTENCEPIECE: {"model_type": Literal["bpe", "unigram", "char", "word"]},
        "Unigram": {},
        "WordLevel": {},
        "WordPiece": {"continuing_subword_prefix": Text, "max_input_chars_per_word": Positive},
    },
    "post_processor": {
        "ByteLevel": {"add_prefix_space": bool, "trim_offsets": bool},
        "TemplateProcessing": {"single": Text, "pair": Text},
    },
    "decoder": {
        "BPEDecoder": {"suffix": Text},
        "ByteLevel": {},
        "Fuse": {},
        "Metaspace": _METASPACE,
        "Replace": _MATCH | {"content": str},
        "Strip": {"content": Character, "left": Count, "right": Count},
        "WordPiece": {"prefix": Text, "cleanup": bool},
    },
}
REQUIRED = {
    "CharDelimiterSplit": ["delimiter"],
    "Prepend": ["prepend"],
    "Replace": ["content"],
    "Split": ["behavior"],
    "TemplateProcessing": ["single"],
}

_SIZE = {"vocab_size": Annotated[int, Field(ge=1, le=MAX_PIECES)]}
_MERGING = _SIZE | {"min_frequency": Count, "limit_alphabet": Positive, "initial_alphabet": list[Character]}

TRAINERS: dict[str, Options] = {
    "BPE": _MERGING | {"max_token_length": Positive},
    "WordPiece": _MERGING,
    "WordLevel": _SIZE | {"min_frequency": Count},
    "Unigram": {
        **_SIZE,
        "initial_alphabet": list[Character],
        "max_piece_length": Positive,
        "n_sub_iterations": Positive,
        "shrinking_factor": Shrinking,
    },
    SENTENCEPIECE: {
        **_SIZE,
        "add_dummy_prefix": bool,
        "allow_whitespace_only_pieces": bool,
        "byte_fallback": bool,
        "character_coverage": Annotated[float, Field(ge=0.98, le=1)],
        "max_sentencepiece_length": Annotated[int, Field(ge=1, le=512)],
        "normalization_rule_name": Literal["identity", "nfkc", "nfkc_cf", "nmt_nfkc", "nmt_nfkc_cf"],
        "num_sub_iterations": Annotated[int, Field(ge=1, le=10)],
        "remove_extra_whitespaces": bool,
        "shrinking_factor": Shrinking,
        "split_by_number": bool,
        "split_by_unicode_script": bool,
        "split_by_whitespace": bool,
        "split_digits": bool,
        "user_defined_symbols": list[Text],
    },
}

TABLES: dict[str, Options] = {
    "special_tokens": {"tokens": list[Text]} | dict.fromkeys(ROLES, Text),
    "filter": {"min_character_count": Positive, "fit_alphabet": bool},
    "transformers": {"padding_side": Side, "truncation_side": Side, "model_max_length": Positive},
}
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
