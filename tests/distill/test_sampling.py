import json
import random
from collections import Counter
from itertools import islice

from hypothesis import given
from hypothesis import strategies as st
from small_models import SMOL, adapt

from tokengraft.distill.sampling import Sample, balanced, into_steps, new_words, take, token_count, windows
from tokengraft.model.lines import PASSAGE, sample_passages
from tokengraft.model.text import TextEncoder
from tokengraft.vocab.load import load
from tokengraft.vocab.source import fetch_tokenizer


def test_a_rare_piece_gets_its_share():
    pool = [Sample(f"common {n}", [1] * 63 + [900]) for n in range(5000)] + [Sample("rare", [1] * 63 + [901])]
    read = Counter(one.text.split()[0] for one in take(balanced(pool, {900, 901}, random.Random(0)), 25_600))
    assert read.total() == 400
    assert 3 <= read["rare"] <= 8  # one in 1 + √5000, where chance would give it 0.08 in all


def test_each_kind_is_spread_over_the_steps_and_a_long_sample_shortens_no_other_step():
    windows, kept, long = [Sample("w", [1] * 64)] * 300, [Sample("k", [2] * 64)] * 100, [Sample("l", [3] * 1500)] * 2
    steps = into_steps([windows, kept, [], long], 256)
    assert sum(map(token_count, steps)) == 400 * 64 + 3000 and min(map(token_count, steps[:-1])) >= 256
    for half in (steps[: len(steps) // 2], steps[len(steps) // 2 :]):
        read = Counter(one.text for step in half for one in step)
        assert read["l"] == 1 and 48 <= read["k"] <= 52


@given(text=st.text("ab ك\n😊", min_size=1, max_size=200), size=st.integers(4, 20))
def test_windows_lose_nothing_but_spaces(small, text, size):
    found = windows([text], TextEncoder(load({"tokenizer.model": small.read_bytes()})), size)
    assert "".join("".join(window.text for window in found).split()) == "".join(text.split())
    assert all(len(window.ids) <= size + 1 for window in found)


def test_a_sample_is_bounded_and_keeps_neighbouring_lines_together():
    lines = [f"    line {n} of a program" for n in range(20_000)]
    chosen = sample_passages(lines, 12_000)
    assert len(chosen) == 10 and all(text in "\n".join(lines) and text.count("\n") > 30 for text in chosen)
    assert max(map(len, sample_passages(["word " * 100_000], 12_000))) < 2 * PASSAGE + 2


def test_a_list_holds_phrases_that_start_a_line_or_follow_punctuation(hub_model, tmp_path):
    lines = [json.dumps({"kind": "reading", "sensor_id": n, "place": {"floor_name": "cellar"}}) for n in range(2000)]
    (tmp_path / "log.txt").write_text("\n".join(lines))
    options = ["--grow", 30, "--phrases", "--data-format", "text"]
    tokens = load(fetch_tokenizer(str(adapt(hub_model(SMOL), tmp_path / "log.txt", tmp_path / "out", *options))))
    encoder = TextEncoder(tokens)
    new = set(encoder.encode(lines[:1])[0].ids) & tokens.changed_from(load(fetch_tokenizer(hub_model(SMOL))))
    listed = "".join(islice(new_words(lines, encoder, new, random.Random(0)), 40))
    assert len(new) >= 3 and new <= set(encoder.encode([listed])[0].ids)


def test_a_list_holds_phrases_with_line_breaks(hub_model, tmp_path):
    texts = [
        f"def check_{n}(item):\n    if item.size(level{n}):\n        return item\n    raise Stop{n}()"
        for n in range(400)
    ]
    (tmp_path / "code.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    grown = adapt(hub_model(SMOL), tmp_path / "code.jsonl", tmp_path / "out", "--grow", 30, "--phrases")
    encoder = TextEncoder(tokens := load(fetch_tokenizer(str(grown))))
    new = set(encoder.encode(texts[:1])[0].ids) & tokens.changed_from(load(fetch_tokenizer(hub_model(SMOL))))
    listed = "".join(islice(new_words(texts, encoder, new, random.Random(0)), 60))
    assert any("\n" in text for text in encoder.texts(sorted(new)).values())
    assert new <= set(encoder.encode([listed])[0].ids)
