"""All that a recipe may name: the blocks, with their options and the options' types. The names are the libraries'."""

from typing import Annotated, Any, Literal

from pydantic import Field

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
