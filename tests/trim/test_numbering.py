"""Ids that a model's files give by number."""

import json
import re

import pytest
from support import module
from tokenizers import Tokenizer, models, processors

from tokengraft.errors import TokengraftError
from tokengraft.trim.base import TrimBase
from tokengraft.trim.choosing import Chooser, Usage
from tokengraft.trim.folder import renumbered_configs, trimmed_files
from tokengraft.vocab.configs import vocab_size
from tokengraft.vocab.numbering import Numbering, class_defaults, ids_in_use, with_roles

SIZE = 1000
KINDS = """apertus1p5 bamba blip-2 deepseek_v32 gemma3n hunyuan_vl jamba luke markuplm mllama molmo2 molmo3 moshi
qwen2_5_omni roc_bert seamless_m4t_v2 tapas whisper xlm zamba2"""


def renumber(config, kept=(0, 1, 2, 500, 700, 999), size=SIZE, **roles):
    numbering = Numbering({"config.json": json.dumps(config).encode()}, size, roles=roles)
    return renumbered_configs(numbering, max(size, numbering.stated), kept)["config.json"]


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
        (
            {"im_newline_id": 700, "seg_mask_id": 999, "text_decoder_lang_to_code_id": {"fin": 500}},
            {"im_newline_id": 4, "seg_mask_id": 5, "text_decoder_lang_to_code_id": {"fin": 3}},
        ),
        (
            {"vocabulary_map": {"a": 3, "b": 500, "<image>": 999}, "id_to_text": {"3": "a", "500": "b"}},
            {"vocabulary_map": {"b": 3, "<image>": 5}, "id_to_text": {"3": "b"}},
        ),
        (
            {"talker_config": {"vocab_size": 80, "eos_token_id": 80, "text_start_token_id": 700}},
            {"talker_config": {"vocab_size": 80, "eos_token_id": 80, "text_start_token_id": 4}},
        ),
        ({"vocab_size": 1000, "blank_token_id": 1000}, {"vocab_size": 6, "blank_token_id": 6}),
    ],
)
def test_ids_follow_their_tokens(before, after):
    assert renumber(before) == after


def test_numbers_that_are_no_token_ids_stay():
    config = {
        "vocab_size": -1,
        "label2id": {"a": 500},
        "max_new_tokens": 500,
        "hook_ids": [5],
        "out_indices": [3, 12],
        "max_position_embeddings": 1000,
        "extra_ids": 100,
        "t2u_lang_code_to_id": {"fin": 700},
        "codec_eos_token_id": 500,
    }
    config["qformer_config"] = {"vocab_size": 950, "pad_token_id": 500}
    config["audio_config"] = {"vocab_size": 701, "eos_token_id": 700}
    assert renumber(config) == config


UNKNOWN = [
    ({"marker_id": 700}, "id", {"marker_id": 4}),
    ({"parts": [{"stopTokens": [500, 999]}]}, "id", {"parts": [{"stopTokens": [3, 5]}]}),
    ({"language_to_id": {"fi": 700}}, "id", {"language_to_id": {"fi": 4}}),
    ({"logit_bias": {"700": -9}}, "id", {"logit_bias": {"4": -9}}),
    ({"vq": {"vocab_size": 1, "code_offset": 999}}, "offset", {"vq": {"vocab_size": 1, "code_offset": 5}}),
    ({"num_embeddings": 1000}, "size", {"num_embeddings": 6}),
    ({"draft_vocab_size": 990}, "size", {"draft_vocab_size": 5}),
]


@pytest.mark.parametrize(("before", "role", "after"), UNKNOWN)
def test_an_unknown_value_that_moves_is_refused_until_it_has_a_role(before, role, after):
    with pytest.raises(TokengraftError, match="--config-values") as refusal:
        renumber(before)
    key = re.search(r"--config-values (\S+)=id", str(refusal.value))[1]
    assert renumber(before, **{key: role}) == after
    assert renumber(before, **{key: "keep"}) == before


def test_an_unknown_id_that_keeps_its_place_is_no_obstacle():
    assert renumber({"marker_id": 2}) == {"marker_id": 2}


def test_a_special_tokens_id_is_noticed_under_any_name():
    files = {"1_Head/config.json": b'{"anchor": 31007, "width": 31008}'}
    assert [value.key for value in Numbering(files, 32000, {31007}).with_role("unknown")] == ["anchor"]


def test_ids_that_the_model_counts_or_looks_up_are_never_freed():
    config = {"vocab_size": 20, "audio_config": {"vocab_offset": 17}, "vocabulary_map": {"a": 3, "IMGIMGAZ": 4}}
    files = {"config.json": json.dumps(config | {"anchor": 7, "run_id": 8}).encode()}
    assert ids_in_use(files) == {4, 8, 17, 18, 19}
    assert ids_in_use(with_roles(files, ["anchor=id", "run_id=keep"])) == {4, 7, 17, 18, 19}
    with pytest.raises(TokengraftError, match="None of the base's configs has ancor"):
        with_roles(files, ["ancor=id"])


def test_nothing_is_unknown_in_the_configs_with_the_most_numbers():
    transformers, unknown, seen = module("transformers"), {}, 0
    for kind in KINDS.split():
        config = transformers.AutoConfig.for_model(kind).to_json_string(use_diff=False)
        numbering = Numbering({"config.json": config.encode()}, vocab_size(json.loads(config)))
        unknown |= {f"{kind}: {one.key}": one.numbers for one in numbering.with_role("unknown") if max(one.numbers) > 2}
        seen += bool(numbering.with_role("size"))
    assert not unknown and seen == len(KINDS.split())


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
    original = TrimBase(files | {"tokenizer.json": tokenizer.to_str().encode()})
    kept = Chooser(original, ["Latin"], Usage()).kept(None)
    return kept, trimmed_files(original, kept)[0]


def test_the_padding_id_stays_only_where_positions_may_count_from_it():
    config = {"pad_token_id": 300, "max_position_embeddings": 514}
    assert trimmed(config)[0] == list(range(301))
    assert trimmed(config | {"rope_theta": 1e4})[0] == [0, 1, 2, 300]


def test_the_ids_that_a_models_code_relies_on_stay():
    assert trimmed({"model_type": "grounding-dino"})[0] == list(range(SIZE))
    assert trimmed({"vision_config": {"vocab_offset": 997}})[0] == [0, 1, 2, 997, 998, 999]
    config = renumber({"model_type": "shieldgemma2"}, (0, 3771, 10784), 11000)
    assert (config["no_token_index"], config["yes_token_index"]) == (1, 2)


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
