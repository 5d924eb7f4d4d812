"""Fertility on real corpora, as a checker that shares no code with tokengraft measures it."""

import pytest
from grafting import adapt, hub_file, judge, lines_of, new_pieces, processor
from transformers import AutoTokenizer

SCRIPTS = {"ar": "Arabic", "fi": "Latin", "th": "Thai"}


@pytest.mark.parametrize(
    ("name", "language", "phrases", "slots", "most"),
    [
        ("mistral", "ar", False, 1459, 2.44),
        ("mistral", "fi", False, 1459, 2.71),
        ("mistral", "th", False, 1459, 8.65),
        ("internlm", "ar", False, 32051, 1.46),
        ("xlm-r", "ar", False, 10772, 1.535),
        ("llm-jp", "ar", False, 33854, 1.44),
        ("mistral", "ar", True, 1459, 2.41),
        ("internlm", "ar", True, 32051, 1.345),
    ],
)
def test_target_is_reached(shared, mistral, hub_model, tmp_path, name, language, phrases, slots, most):
    base = file = mistral if name == "mistral" else shared / f"bases/{name}.model"
    if name == "xlm-r":
        base = hub_model("FacebookAI/xlm-roberta-base")
        file = hub_file(base, "sentencepiece.bpe.model")
    test = shared / f"corpora/{language}.test.txt"
    adapt(base, shared / f"corpora/{language}.train.txt.gz", tmp_path, phrases=phrases)

    verdict = judge(shared, file, tmp_path, [SCRIPTS[language]], test, phrases=phrases)
    assert verdict["fertility"] <= most
    assert (verdict["new_pieces"], verdict["grown_by"]) == (slots, 0)
    if language != "fi":
        assert verdict["share_of_lines_changed"]["en.txt"] == 0

    lines = lines_of(test) + lines_of(shared / "corpora/keep/en.txt")
    if name == "xlm-r":  # the two normalizers differ on some marks before any edit
        before, model = AutoTokenizer.from_pretrained(base), processor(file)
        lines = [line for line in lines if before.tokenize(line) == model.id_to_piece(model.encode(line))]
        assert len(lines) > 3800
    ids = AutoTokenizer.from_pretrained(tmp_path)(lines, add_special_tokens=False).input_ids
    offset = name == "xlm-r"
    expected = [[i + offset for i in line] for line in processor(tmp_path).encode(lines)]
    differing = [(ours, theirs) for ours, theirs in zip(expected, ids, strict=True) if ours != theirs]
    if name == "llm-jp":  # two orders of the base's own pieces tie, and the libraries round differently
        new = new_pieces(file, tmp_path)
        differing = [
            (ours, theirs)
            for ours, theirs in differing
            if sorted(ours) != sorted(theirs) or any(a != b and a in new for a, b in zip(ours, theirs, strict=True))
        ]
    assert differing == []


def test_finnish_with_german_kept(shared, mistral, tmp_path):
    adapt(mistral, shared / "corpora/fi.train.txt.gz", tmp_path, keep_text=shared / "corpora/keep/de.txt")
    verdict = judge(shared, mistral, tmp_path, ["Latin"], shared / "corpora/fi.test.txt")
    assert verdict["fertility"] <= 2.74
    german = lines_of(shared / "corpora/keep/de.txt")
    assert processor(tmp_path).encode(german) == processor(mistral).encode(german)


def test_a_thousand_ids_halve_a_byte_level_base(shared, hub_model, tmp_path):
    base = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    adapt(base, shared / "corpora/ar.train.txt.gz", tmp_path, (), grow=1000)
    before, after = AutoTokenizer.from_pretrained(base), AutoTokenizer.from_pretrained(tmp_path)
    assert len(after) == len(before) + 1000
    arabic = lines_of(shared / "corpora/ar.test.txt")
    old, new = before(arabic).input_ids, after(arabic).input_ids
    assert sum(map(len, new)) <= sum(map(len, old)) / 2
    assert after.batch_decode(new) == before.batch_decode(old)
    for path in (shared / "corpora/keep").iterdir():
        assert after(lines_of(path)).input_ids == before(lines_of(path)).input_ids
