"""The five built-in recipes, as transformers loads their results."""

import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec
from tokenizers.pre_tokenizers import ByteLevel

from tokengraft import Tokenizer
from tokengraft.scratch import BUILT_IN
from tokengraft.scratch.recipe_file import load_recipe


@pytest.mark.parametrize(
    ("recipe", "model", "size", "decoder", "specials"),
    [
        ("bert", "WordPiece", 25_000, "WordPiece", "[UNK] [PAD] [CLS] [SEP] [MASK]"),
        ("gpt2", "BPE", 25_000, "ByteLevel", "<|endoftext|>"),
        ("xlnet", "Unigram", 25_000, "Metaspace", "<cls> <sep> <unk> <pad> <mask> <s> </s>"),
        ("char-bpe", "BPE", 255, "BPEDecoder", "[UNK]"),
        ("sentencepiece", "BPE", 32_000, "Sequence", "<unk> <pad>"),
    ],
)
def test_blocks_and_special_tokens(built, auto, recipe, model, size, decoder, specials):
    document, tokenizer = json.loads((built(recipe) / "tokenizer.json").read_bytes()), auto(built(recipe))
    assert (document["model"]["type"], document["decoder"]["type"]) == (model, decoder)
    assert load_recipe(recipe).vocab_size == size
    assert tokenizer.convert_ids_to_tokens(range(len(specials.split()))) == specials.split()
    assert sorted(tokenizer.all_special_tokens) == sorted(specials.split())
    assert tokenizer.padding_side == ("left" if recipe == "xlnet" else "right")


@pytest.mark.parametrize("language", ["ar", "fi", "th"])
@pytest.mark.parametrize("recipe", BUILT_IN)
def test_each_recipe_learns_each_real_corpus(built, auto, unseen, recipe, language):
    folder, lines = built(recipe, language), unseen(language)
    theirs, ours = auto(folder), Tokenizer.load(folder)
    assert len(theirs) == ours.vocab_size == (255 if recipe == "char-bpe" else 1000)
    assert [ours.encode(line, add_special_tokens=True) for line in lines] == theirs(lines).input_ids
    ids = [i for line in lines for i in ours.encode(line)]
    assert len(ids) < 0.85 * sum(map(len, lines))
    assert ids.count(theirs.unk_token_id) < 0.03 * len(ids)


@pytest.mark.parametrize(
    ("recipe", "model_type"),
    [*((name, None) for name in BUILT_IN), *(("sentencepiece", kind) for kind in ("unigram", "char", "word"))],
)
def test_a_result_passes_verify(cli, built, recipe, model_type):
    assert cli("verify", built(recipe, "fi", model_type), "--json").json["ok"]


def spans(tokenizer, text):
    return [text[start:end] for start, end in tokenizer(text, return_offsets_mapping=True).offset_mapping]


def test_bert_steps(built, auto):
    steps = auto(built("bert")).backend_tokenizer
    assert steps.normalizer.normalize_str("Héllò hôw are ü?") == "hello how are u?"
    words = steps.pre_tokenizer.pre_tokenize_str("Let's test my pre-tokenizer.")
    assert [word for word, _ in words] == ["Let", "'", "s", "test", "my", "pre", "-", "tokenizer", "."]
    assert dict(words)["tokenizer"] == (18, 27)


def test_bert_in_transformers(built, auto):
    bert = auto(built("bert"))
    assert (bert.unk_token_id, bert.pad_token_id, bert.cls_token_id, bert.sep_token_id) == (0, 1, 2, 3)
    pair = bert("The", "a [MASK]")
    assert pair.tokens() == ["[CLS]", "the", "[SEP]", "a", bert.mask_token, "[SEP]"]
    assert pair.token_type_ids == [0, 0, 0, 1, 1, 1]
    assert bert(["a", "a a"], padding=True).tokens(0) == ["[CLS]", "a", "[SEP]", "[PAD]"]
    assert spans(bert, "Thé  Ánd") == ["", "Thé", "Ánd", ""]
    assert all(token.startswith("##") for token in bert.tokenize("Tokenizers")[1:])
    assert bert.decode(bert.encode("Tokenizers work."), skip_special_tokens=True) == "tokenizers work."


def test_gpt2_steps(built, auto):
    steps = auto(built("gpt2")).backend_tokenizer
    words = steps.pre_tokenizer.pre_tokenize_str("Let's test pre-tokenization!")
    assert [word for word, _ in words] == ["Let", "'s", "Ġtest", "Ġpre", "-", "tokenization", "!"]
    assert dict(words)["Ġtest"] == (5, 10)
    assert steps.normalizer is None
    assert set(ByteLevel.alphabet()) <= steps.get_vocab().keys()


def test_gpt2_in_transformers(built, auto):
    gpt2 = auto(built("gpt2"))
    assert gpt2.bos_token == gpt2.eos_token == "<|endoftext|>"
    assert spans(gpt2, "a the and") == ["a", " the", " and"]
    assert "token_type_ids" not in gpt2("a", "b")


@given(text=st.text())
@example(text=" a  b\t\r\n<|endoftext|> 🙂\0 , n't ")
def test_gpt2_round_trips_any_string(built, auto, text):
    gpt2 = auto(built("gpt2"))
    assert gpt2.decode(gpt2.encode(text)) == text


def test_xlnet_steps(built, auto):
    steps = auto(built("xlnet")).backend_tokenizer
    assert steps.normalizer.normalize_str("``Héllò''   ﬁne") == '"Hello" fine'
    words = steps.pre_tokenizer.pre_tokenize_str("Let's test the pre-tokenizer!")
    assert [word for word, _ in words] == ["▁Let's", "▁test", "▁the", "▁pre-tokenizer!"]


def test_xlnet_in_transformers(built, auto):
    xlnet = auto(built("xlnet"))
    assert (xlnet.cls_token_id, xlnet.sep_token_id, xlnet.bos_token, xlnet.eos_token) == (0, 1, "<s>", "</s>")
    pair = xlnet("the", "a")
    assert pair.tokens() == ["▁the", "<sep>", "▁a", "<sep>", "<cls>"]
    assert pair.token_type_ids == [0, 0, 1, 1, 2]
    padded = xlnet(["the", "the a"], padding=True)
    assert padded.tokens(0) == ["<pad>", "▁the", "<sep>", "<cls>"]
    assert (padded.attention_mask[0], padded.token_type_ids[0][1:]) == ([0, 1, 1, 1], [0, 0, 2])
    assert spans(xlnet, "thé a") == ["thé", " a", "", ""]
    assert xlnet.unk_token_id in xlnet.encode("猫")
    assert xlnet.decode(xlnet.encode("Let's test it."), skip_special_tokens=True) == "Let's test it."


def test_char_bpe(built, auto):
    tiny = auto(built("char-bpe"))
    assert tiny.encode("This is á test!") == tiny.encode("This is a test!")
    assert tiny.tokenize("The  A 猫") == ["the</w>", "a</w>", "[UNK]"]
    assert tiny.encode("the", "a") == tiny.encode("the a")
    assert spans(tiny, "The  Á") == ["The", "Á"]
    assert tiny.decode(tiny.encode("This is á test.")) == "this is a test."


@pytest.mark.parametrize("model_type", ["bpe", "unigram", "char", "word"])
def test_sentencepiece(built, auto, unseen, model_type):
    folder = built("sentencepiece", "en", model_type, ("<sep>", "[X]"))
    model, tokenizer = (folder / "tokenizer.model").read_bytes(), auto(folder)
    proto, processor = ModelProto.FromString(model), SentencePieceProcessor.from_proto(model)
    assert TrainerSpec.ModelType.Name(proto.trainer_spec.model_type) == model_type.upper()
    assert (proto.trainer_spec.character_coverage, proto.normalizer_spec.name) == (1, "identity")
    symbols = ["<sep>", "▁<sep>", "[X]", "▁[X]"] if model_type == "word" else ["<sep>", "[X]"]
    assert processor.id_to_piece(list(range(2 + len(symbols)))) == ["<unk>", "<pad>", *symbols]
    assert (processor.unk_id(), processor.pad_id(), processor.bos_id(), processor.eos_id()) == (0, 1, -1, -1)
    assert (tokenizer.unk_token_id, tokenizer.pad_token_id, tokenizer.bos_token, tokenizer.eos_token) == (
        0,
        1,
        None,
        None,
    )
    lines = [*unseen("en"), "the<sep>and [X] the", "<sep>", " the  and ", "the 猫犬 and"]
    encoded = tokenizer(lines).input_ids
    if model_type == "word":  # only SentencePiece makes one unknown id of several unknown words
        encoded = [[i for i, before in zip(ids, [None, *ids], strict=False) if i or before != 0] for ids in encoded]
    assert encoded == processor.encode(lines)
    assert symbols[model_type == "word"] in tokenizer.tokenize("the <sep> and")
    assert "".join(spans(tokenizer, "the and")).endswith("the and")
    assert tokenizer.decode(tokenizer.encode("the and")) == "the and"
