"""The three things that every view of a run opens with."""

import json
import shlex

import pytest
from support import ROOT

from tokengraft.adapt import comparison
from tokengraft.cli import make_parser
from tokengraft.report.models import Report
from tokengraft.report.summary import summary_lines
from tokengraft.report.verdict import verdict


def said(report, **changes):
    found = verdict(Report(**report | changes))
    make_parser().parse_args(shlex.split(found.command)[1:])  # the command is one that exists
    return found


def measured(plain, english=1.0):
    scores = {"plain": plain, "english": english}
    scores = {name: {"base": 1, "result": x, "low": x, "high": x, "lines": 50} for name, x in scores.items()}
    return {"kind": "causal", "text": "the test text", "scores": scores}


def test_a_run_without_weights_says_that_the_model_needs_training(report):
    assert summary_lines(Report(**report | {"settings": {"training_data": ["my text.txt"]}}))[:5] == [
        "Gain: The test text needs 50% fewer tokens.",
        "Cost: Chinese needs 140% more tokens. The model's loss was not measured.",
        "Next: The model needs training before it can use this tokenizer.",
        "    tokenizer distill merged --training-data 'my text.txt'",
        "",
    ]


def test_the_models_loss_is_a_cost_and_decides_the_next_step(report, weights):
    worse = said(report, weights=weights, quality=measured(1.5))
    assert worse.cost.endswith("the model is 50% worse than its base on the test text, and no worse on English.")
    assert worse.command.startswith("tokenizer distill")
    assert said(report, weights=weights, quality=measured(0.99)).command.startswith("tokenizer gguf merged")
    assert said(report, weights=weights, quality=measured(0.99, 1.1)).command.startswith("tokenizer distill")


def test_a_rejected_version_is_no_gain(report):
    version = {"number": 3, "previous": 2, "promoted": False, "reason": "fertility 2.310 -> 2.345"}
    rejected = said(report, version=version, settings={"output": "out"})
    assert rejected.gain == "None. Version 3 was rejected, and version 2 stays in use."
    assert "2.310 -> 2.345" in rejected.cost and rejected.command == "tokenizer versions out"


def test_mostly_rare_pieces_are_warned_of(report):
    assert not said(report, pieces=report["pieces"] | {"rare": 700}).warning
    assert "701 of the 1,400 new pieces" in said(report, pieces=report["pieces"] | {"rare": 701}).warning


def test_a_figure_from_a_few_words_says_so(report):
    report["evaluation"]["after"]["words"] = 7
    assert said(report).gain.endswith("on only 7 words.")


def test_the_comparison_gives_each_bases_worst_cost_and_all_curves_in_one_plot(report):
    cheap = json.loads(json.dumps(report)) | {"name": "cheap"}
    cheap["evaluation"]["costs"][0]["after"] = 206
    reports = [Report(**report), Report(**cheap)]
    header, rows = comparison.table(reports, {})
    assert [row[header.index("Worst cost")] for row in rows] == ["Chinese +140.0%", "Chinese +3.0%"]
    assert comparison.plot(reports).marks.count("<polyline") == 2


@pytest.mark.parametrize("path", sorted((ROOT / "tests/data").rglob("report.json")), ids=lambda path: path.parent.name)
def test_a_stored_report_of_any_release_has_a_verdict(path):
    stored = json.loads(path.read_bytes())
    for report in stored.get("bases", [stored]):
        assert all(said(report)[:4])
