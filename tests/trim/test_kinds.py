"""Each kind of vocabulary, judged by the libraries that load it."""

import csv
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from real_bases import LLAMA3_PATTERN, converted, first_ranks
from sentencepiece import SentencePieceProcessor
from small_models import cut_down, editing
from support import EXAMPLES, module
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from tokengraft.errors import TokengraftError
from tokengraft.trim.base import KeptScripts, TrimBase
from tokengraft.trim.choosing import Chooser, Usage, count_usage
from tokengraft.trim.folder import trimmed_document, trimmed_files
from tokengraft.trim.promises import Promises
from tokengraft.vocab.scripts import sample_lines
from tokengraft.vocab.source import fetch_base
from tokengraft.vocab.tokenizer_json import backend

SAMPLES = [line for lines in sample_lines().values() for line in lines]
ARABIC = (EXAMPLES / "arabic.txt").read_text("utf-8").splitlines()
LATIN = [line for line in SAMPLES if KeptScripts(["Latin"]).holds(line)]
KEEP = [*LATIN[:8], "  two  spaces\tand a tab ", *ARABIC[:3]]


def trained(folder, model, trainer, pre_tokenizer):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFKC(), pre_tokenizer
    tokenizer.train_from_iterator([*SAMPLES, *ARABIC, "5 µg 7 µg"], trainer)
    tokenizer.add_special_tokens(["<end>", "<pad>"])
    end, pad = map(tokenizer.token_to_id, ["<end>", "<pad>"])
    tokenizer.post_processor = processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", end)])
    tokenizer.enable_padding(pad_id=pad, pad_token="<pad>")
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    if not isinstance(model, models.Unigram):
        tokenizer.model.save(str(folder))
    return folder


@pytest.fixture(scope="module")
def bases(tmp_path_factory, mistral, llama3_ranks):
    root = tmp_path_factory.mktemp("bases")
    options = {"vocab_size": 4000, "special_tokens": ["<unk>"], "show_progress": False}
    words, spaced = pre_tokenizers.BertPreTokenizer(), pre_tokenizers.Metaspace()
    suffix = {"end_of_word_suffix": "</w>"}
    (root / "bpe").mkdir()
    cut_down(mistral, root / "bpe/tokenizer.model")
    converted(root / "byte-level", first_ranks(llama3_ranks, root / "ranks", 6000), LLAMA3_PATTERN, ["<end>"])
    trained(root / "unigram", models.Unigram(), trainers.UnigramTrainer(unk_token="<unk>", **options), spaced)
    trained(root / "wordpiece", models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**options), words)
    trained(root / "suffixed", models.BPE(unk_token="<unk>", **suffix), trainers.BpeTrainer(**options, **suffix), words)
    return root


@pytest.fixture(scope="module", params=["bpe", "byte-level", "unigram", "wordpiece", "suffixed"])
def base(request, bases):
    return bases / request.param


@pytest.fixture(scope="module")
def original(base):
    return TrimBase(fetch_base(str(base)))


def old_ids(folder):
    with (folder / "id_map.csv").open(encoding="utf-8", newline="") as file:
        return [int(row["old_id"]) for row in csv.DictReader(file)]


def pieces(tokenizer, text):
    return [tokenizer.id_to_token(i) for i in tokenizer.encode(text).ids]


def test_kept_text_splits_as_before_as_lines_and_as_a_document(trim, base, original, cli):
    size = len(Chooser(original, [], count_usage(original, KEEP)).least) + 50
    folder = trim(base, text=KEEP, size=size)
    before, after, kept = (
        original.tokens.tokenizer,
        Tokenizer.from_file(str(folder / "tokenizer.json")),
        old_ids(folder),
    )
    assert after.get_vocab_size() == len(kept) == size < before.get_vocab_size()
    for text in [*KEEP, "\n".join(KEEP), "\n\n".join(KEEP)]:
        assert [kept[i] for i in after.encode(text).ids] == before.encode(text).ids
    if after.padding:
        assert after.id_to_token(after.padding["pad_id"]) == "<pad>"
    assert {path.name for path in base.iterdir()} <= {path.name for path in folder.iterdir()}
    assert cli("verify", folder, "--original", base, "--json").json["ok"]


def test_any_text_of_a_whole_script_splits_as_before(original):
    before = original.tokens.tokenizer
    after = backend(trimmed_document(original, Chooser(original, ["Latin"], Usage()).kept(None)))
    assert after.get_vocab_size() < before.get_vocab_size()
    fragments = sorted({word for line in LATIN for word in line.split()} | set("åßŁẞ€😀—½\n\t 0") | {"5 µg"})

    @given(st.lists(st.sampled_from(fragments), max_size=8).map("".join))
    def check(text):
        assert pieces(after, text) == pieces(before, text)

    check()


def test_unseen_text_of_the_keep_texts_script_stays_readable(original):
    usage = count_usage(original, ARABIC[:2])
    after = backend(trimmed_document(original, Chooser(original, [], usage).kept(None)))
    unknown = [sum(pieces(one, line).count("<unk>") for line in ARABIC) for one in (original.tokens.tokenizer, after)]
    assert unknown[0] == unknown[1]


def test_a_dropped_character_is_a_broken_promise(bases):
    for kind, lost in ("unigram", "ن"), ("wordpiece", "##ن"), ("suffixed", "ن</w>"):
        original = TrimBase(fetch_base(str(bases / kind)))
        kept = [
            i for i in Chooser(original, [], count_usage(original, ARABIC[:1])).kept(None) if original.pieces[i] != lost
        ]
        faults = Promises(original, TrimBase(trimmed_files(original, kept)[0]), kept, ["Arabic"], []).faults()
        assert "text in a kept script became unreadable" in faults


def test_sentencepiece_and_transformers_give_the_same_ids(trim, bases):
    folder = trim(bases / "bpe", text=KEEP, size=2500)
    before, after = (SentencePieceProcessor(str(one / "tokenizer.model")) for one in (bases / "bpe", folder))
    auto = module("transformers").AutoTokenizer.from_pretrained(folder)
    assert len(auto) == after.get_piece_size() == 2500
    assert not any(map(after.is_byte, after.encode("#7; ñ")))
    assert after.encode(KEEP, out_type=str) == before.encode(KEEP, out_type=str)
    assert auto(SAMPLES, add_special_tokens=False).input_ids == after.encode(SAMPLES)


def test_the_lists_are_rewritten_and_a_stale_one_is_left_out_by_name(trim, bases, tmp_path):
    folder = trim(bases / "wordpiece", "Greek")
    vocab = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    assert models.WordPiece.read_file(str(folder / "vocab.txt")) == vocab

    base = shutil.copytree(bases / "suffixed", tmp_path / "base")
    folder = trim(base, "Greek")
    model = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    listed = models.BPE.read_file(str(folder / "vocab.json"), str(folder / "merges.txt"))
    assert listed == (model["vocab"], [tuple(merge.split(" ")) for merge in model["merges"]])
    with editing(base / "vocab.json") as stale:
        stale["a"] += 1
    folder = trim(base, "Greek")
    assert not (folder / "vocab.json").exists()
    assert "vocabulary: vocab.json" in " ".join(json.loads((folder / "report.json").read_bytes())["notes"])


def test_a_size_is_refused_below_the_least_and_costed_below_a_whole_script(trim, bases):
    with pytest.raises(TokengraftError, match=r"too small.*Give --vocab-size \d+ or more") as refusal:
        trim(bases / "bpe", "Latin", size=300)
    least = int(str(refusal.value).split()[-3])
    report = json.loads((trim(bases / "bpe", "Latin", size=least) / "report.json").read_bytes())
    assert (report["vocabulary_size"], report["trim"]["whole_scripts"]) == (least, [])
    assert "may split otherwise" in report["notes"][0]


def test_a_named_script_gets_room_though_the_keep_text_lacks_it(bases):
    original = TrimBase(fetch_base(str(bases / "unigram")))
    chooser = Chooser(original, ["Arabic", "Latin"], count_usage(original, LATIN[:5]))
    added = set(chooser.kept(len(chooser.least) + 100)) - chooser.least
    assert 10 < sum(not KeptScripts(["Latin"]).holds(original.texts[i]) for i in added) < 90


def test_a_chat_prompt_splits_as_before_whatever_is_kept(trim, bases, tmp_path):
    base = shutil.copytree(bases / "byte-level", tmp_path / "base")
    template = "Today is fine.\n{% for m in messages %}{{ '<end>' + m.role + ' says\\n' + m.content }}{% endfor %}"
    (base / "chat_template.jinja").write_text(template)
    folder = trim(base, "Thai")
    before, after = (module("transformers").AutoTokenizer.from_pretrained(one) for one in (base, folder))
    chat = [{"role": "user", "content": "สวัสดี"}, {"role": "system", "content": "ครับ"}]
    assert [old_ids(folder)[i] for i in after.apply_chat_template(chat).input_ids] == (
        before.apply_chat_template(chat).input_ids
    )
    assert len(after) < len(before) / 3


def small(model):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return TrimBase({"tokenizer.json": tokenizer.to_str().encode()})


def same_after_trimming(original, text):
    kept = Chooser(original, [], count_usage(original, [text])).kept(None)
    return pieces(backend(trimmed_document(original, kept)), text) == pieces(original.tokens.tokenizer, text)


def test_an_unknown_character_scores_as_before():
    # "жз" + "и" is -26 and <unk> + "зи" is -41. With the lowest score gone, <unk> would be -23 and win.
    scores = {"<unk>": 0, "1": -1, "2": -1, "жз": -13, "и": -13, "з": -13, "зи": -1, "ω": -30}
    assert same_after_trimming(small(models.Unigram(list(scores.items()), 0, False)), "жзи зи")


def test_a_word_that_wordpiece_gave_up_on_does_not_become_another():
    vocab = ["[UNK]", "1", "2", "ж", "##з", "жз", "##зи"]
    assert same_after_trimming(small(models.WordPiece({p: i for i, p in enumerate(vocab)}, unk_token="[UNK]")), "жзи ж")


@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=3), st.data())
def test_any_part_of_kept_texts_bytes_is_kept(text, data):
    scripts = KeptScripts(["Latin", "Thai"])
    raw = scripts.foreign.sub("ก", text).encode()
    assert scripts.holds_bytes(raw[data.draw(st.slices(len(raw)).filter(lambda part: part.step in (None, 1)))])
    assert not scripts.holds_bytes("中".encode()[:2])
