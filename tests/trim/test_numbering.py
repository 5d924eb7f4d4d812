"""Ids that a model's files give by number."""

import json

import pytest
from support import module
from tokenizers import Tokenizer, models, processors

from tokengraft.trim.choosing import Chooser
from tokengraft.trim.folder import trimmed_files
from tokengraft.trim.numbering import renumbered_configs
from tokengraft.trim.original import Original
from tokengraft.trim.usage import Usage
from tokengraft.vocab.numbering import class_defaults

SIZE = 1000


def renumber(config, kept=(0, 1, 2, 500, 700, 999), size=SIZE):
    return renumbered_configs({"config.json": json.dumps(config).encode()}, size, kept)["config.json"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"eos_token_id": [999, 700], "pad_token_id": -1}, {"eos_token_id": [5, 4], "pad_token_id": -1}),
        (
            {"text_config": {"vocab_size": 1024, "bos_token_id": 500}},
            {"text_config": {"vocab_size": 6, "bos_token_id": 3}},
        ),
        ({"forced_decoder_ids": [[500, 700], [2, None]]}, {"forced_decoder_ids": [[500, 4], [2, None]]}),
        ({"sequence_bias": [[[500, 700], 500]]}, {"sequence_bias": [[[3, 4], 500]]}),
        (
            {"bad_words_ids": [[500], [700]], "suppress_tokens": [999]},
            {"bad_words_ids": [[3], [4]], "suppress_tokens": [5]},
        ),
        (
            {"lang_to_id": {"<|fi|>": 700}, "image_token_index": 999},
            {"lang_to_id": {"<|fi|>": 4}, "image_token_index": 5},
        ),
        (
            {"vocab_size_per_layer_input": 990, "entity_vocab_size": 700},
            {"vocab_size_per_layer_input": 5, "entity_vocab_size": 700},
        ),
    ],
)
def test_ids_follow_their_tokens(before, after):
    assert renumber(before) == after


def test_numbers_that_are_no_token_ids_stay():
    config = {
        "vocab_size": -1,
        "label2id": {"a": 500},
        "max_new_tokens": 500,
        "hook_ids": [500],
        "codec_eos_token_id": 500,
    }
    config["audio_config"] = {"vocab_size": 701, "eos_token_id": 700}
    assert renumber(config) == config


def test_what_a_config_class_would_supply_is_written_out():
    transformers = module("transformers")
    config = transformers.AutoConfig.for_model(**renumber({"model_type": "gpt2"}, (0, 1, 2, 50256), 50257))
    assert (config.vocab_size, config.bos_token_id, config.eos_token_id) == (4, 3, 3)
    for kind in ("gpt_neo", "modernbert", "phi3", "whisper", "qwen2_vl", "cohere"):
        theirs = json.loads(transformers.AutoConfig.for_model(kind).to_json_string(use_diff=False))
        assert {key: theirs[key] for key in class_defaults()[kind]} == class_defaults()[kind]


def trimmed(config, processor=None, **others):
    """A thousand Han characters, of which none is kept for its own sake."""
    vocab = {"[UNK]": 0} | {chr(0x4E00 + i): i for i in range(1, SIZE)}
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.post_processor = processor
    files = {f"{name}.json": json.dumps(value).encode() for name, value in ({"config": config} | others).items()}
    original = Original(files | {"tokenizer.json": tokenizer.to_str().encode()})
    kept = Chooser(original, ["Latin"], Usage()).kept(None)
    return kept, trimmed_files(original, kept)[0]


def test_the_padding_id_stays_only_where_positions_may_count_from_it():
    config = {"pad_token_id": 300, "max_position_embeddings": 514}
    assert trimmed(config)[0] == list(range(301))
    assert trimmed(config | {"rope_theta": 1e4})[0] == [0, 1, 2, 300]


def test_rows_past_the_last_token_stay_only_if_they_are_in_use():
    assert trimmed({"vocab_size": 1002})[0] == [0, 1, 2]
    kept, files = trimmed({"vocab_size": 1002, "image_token_id": 1001})
    assert (kept, json.loads(files["config.json"])) == ([0, 1, 2, 1000, 1001], {"vocab_size": 5, "image_token_id": 4})


def test_post_processors_and_declared_tokens_follow():
    ends = processors.RobertaProcessing((chr(0x4E00 + 900), 900), (chr(0x4E00 + 800), 800))
    settings = {"added_tokens_decoder": {"1000": {"content": "<x>"}}}
    _, files = trimmed({}, processors.Sequence([ends]), tokenizer_config=settings, added_tokens={"<x>": 1000})
    assert Tokenizer.from_buffer(files["tokenizer.json"]).encode("").ids == [3, 4]
    assert json.loads(files["tokenizer_config.json"]) == {"added_tokens_decoder": {"5": {"content": "<x>"}}}
    assert json.loads(files["added_tokens.json"]) == {"<x>": 5}
