"""The passages that a model is trained on are the user's text, less what is measured."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokengraft.corpus.stages import list_files
from tokengraft.model.lines import FULL, Lines, choose_lines, sample_passages, without_lines, without_loose_blanks
from tokengraft.model.stages import choose_text
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage.store import Store
from tokengraft.vocab.scripts import prose_lines

PROSE = [line for language in ("English", "German", "Finnish") for line in prose_lines()[language]]
FUNCTION = "def size_{0}(box):\n    if box:\n        return box.width * {0} + box.height * {0} + box.depth\n    else:\n"
PROGRAM = "\n\n".join(FUNCTION.format(n) + f"        return {n}\n" for n in range(600))


@pytest.mark.parametrize("tested", [False, True])
def test_a_program_keeps_its_blank_lines_and_the_lines_that_every_program_has(tmp_path, tested):
    (tmp_path / "all.txt").write_text(PROGRAM, newline="\r\n")
    (tmp_path / "test.txt").write_text(PROGRAM[:6000])
    store = Store(str(tmp_path / "store"))
    corpus, test = (list_files(store, [str(tmp_path / name)], ReadOptions()) for name in ("all.txt", "test.txt"))
    text = choose_text(store, corpus, test if tested else None, None, None, train=True, thorough=True)
    measured = Lines.model_validate_json(store.read(text.lines))
    trained = "\n".join(json.loads(store.read(text.passages)))
    assert trained.count("else:") == 600 and trained.count("\n\n\ndef") > 450
    assert all("\n\n\ndef" in page and "else:" in page for page in measured.pages) and measured.pages
    own = {line for line in measured.every_line() if any(map(str.isdigit, line))}
    assert own and own.isdisjoint(trained.split("\n"))


def test_a_short_measured_line_is_left_out_however_often_its_document_is_copied():
    document = "\n".join([*PROSE[:5], "Ann Smith, room 12", *PROSE[5:10]])
    assert "Ann" not in "".join(without_lines([document] * 100, ["Ann Smith, room 12"]))


def test_a_long_measured_line_is_left_out_wherever_it_stands():
    long = max(PROSE, key=len)
    assert long not in "".join(without_lines([f"{line}\n{long}" for line in PROSE], [long]))


@given(st.lists(st.sampled_from([[], [""], [" \t"], [""] * 4]), min_size=1, max_size=9))
def test_blank_lines_in_prose_change_neither_what_is_trained_on_nor_what_is_measured(gaps):
    lines = [line for n, one in enumerate(PROSE) for line in (*gaps[n % len(gaps)], one)]
    assert list(map(without_loose_blanks, sample_passages(lines, 6000))) == sample_passages(PROSE, 6000)
    assert choose_lines("", lines, None, FULL) == choose_lines("", PROSE, None, FULL)
