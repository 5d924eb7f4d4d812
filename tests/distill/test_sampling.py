from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from tokengraft.distill.sampling import Window, plan, windows
from tokengraft.distill.settings import RECIPES
from tokengraft.model.lines import PASSAGE, sample_passages
from tokengraft.model.text import TextEncoder
from tokengraft.vocab.load import load


def test_a_rare_piece_gets_its_share_and_the_kept_text_its_own():
    pool = [Window(f"common {n}", [1] * 63 + [900]) for n in range(5000)] + [Window("rare", [1] * 63 + [901])]
    kept = [Window("English", [2] * 64, kept=True)]
    steps = plan(pool, kept, {900, 901}, RECIPES["causal"], 25_600, 256)
    read = Counter(window.text.split()[0] for step in steps for window in step)
    assert [len(step) for step in steps] == [4] * 100
    assert read["English"] == round(400 * RECIPES["causal"].kept)
    assert 3 <= read["rare"] <= 8  # one in 1 + √5000, where chance would give it 0.07 in all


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
