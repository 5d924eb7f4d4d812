from xml.etree import ElementTree

from tokengraft.report import plots, summary
from tokengraft.report.models import Report
from tokengraft.report.tables import change, percent


def summary_lines(report):
    return summary.summary_lines(Report(**report))


def headline(report):
    return summary.headline(Report(**report))


def test_the_closing_lines(report):
    assert summary_lines(report) == [
        "Learnt 1,400 Arabic pieces for base, in the ids of Han pieces. The vocabulary has 32,000 ids.",
        "Fertility on the test text: 5.000 -> 2.500 tokens a word (-50.0%).",
        "Tokens in the replaced scripts, on model-written samples: Chinese +140.0%.",
        "The rows need new values.",
        "Report: merged/report.html",
    ]


def test_the_closing_lines_of_a_build(report):
    built = {"kind": "build", "vocabulary_size": 255, "output": "s3://bucket/built/"}
    assert summary_lines(built | {"evaluation": {"after": report["evaluation"]["after"]}}) == [
        "Built a tokenizer of 255 pieces.",
        "Fertility on the test text: 2.500 tokens a word.",
        "Report: s3://bucket/built/report.html",
    ]


def test_the_headline_says_where_the_pieces_went(report):
    report["pieces"].update(replaced=1000, appended=400)
    report["replacement_languages"] = ["Adlam", "Cham", "Greek", "Han", "Lao", "Thai"]
    report["scripts"]["before"] |= {"Adlam": 1, "Cham": 2, "Greek": 3, "Thai": 1}
    assert ", 1,000 in the ids of Han, Greek, Cham and 2 more scripts and 400 appended." in headline(report)
    report["pieces"].update(replaced=0, appended=1400)
    assert ", in appended ids." in headline(report)


def test_neighbours_in_the_targets_script_are_measured(report):
    report["evaluation"]["costs"] = [
        report["evaluation"]["costs"][1] | {"language": language, "lines_changed": changed}
        for language, changed in [("German", 7), ("English", 2)]
    ]
    assert summary_lines(report)[2].endswith("whose ids change: German 7 of 12, English 2 of 12.")


def test_a_version_and_its_weights_are_reported_and_a_note_only_once(report, weights):
    weights["notes"] = report["notes"]
    assert summary_lines(report | {"evaluation": None, "changed_ids": [], "weights": weights})[1:-1] == [
        "Ids that differ from the previous version: 0.",
        "Bits per byte: 2.800 -> 2.300 by calibration; the base has 1.900.",
        "The rows need new values.",
    ]


def test_a_name_cannot_steer_the_terminal(report):
    assert r"for \x1b[2J\u202ex\n, in" in summary_lines(report | {"name": "\x1b[2J\u202ex\n"})[0]


def test_a_small_change_is_never_shown_as_none():
    assert [percent(0), percent(1e-9), percent(0.5)] == ["0%", "<0.1%", "50.0%"]
    assert [change(10**6, after) for after in (10**6, 10**6 + 1, 10**6 - 1)] == ["0%", "+<0.1%", "-<0.1%"]


def test_the_comparison_has_a_row_for_every_base(report):
    _, rows = summary.comparison(
        [Report(**report), Report(**report | {"name": "other", "evaluation": None})], {"gated": "No access."}
    )
    assert rows == [
        ["base", "bpe", "32,000", "1,400", "5.000", "2.500", "-50.0%", "done"],
        ["other", "bpe", "32,000", "1,400", "", "", "", "done"],
        ["gated", "", "", "", "", "", "", "failed: No access."],
    ]


def test_bars_are_as_long_as_their_values_and_labels_stay_text(report):
    report["evaluation"]["costs"][0]["language"] = "</text><script>&"
    drawn = plots.plots(Report(**report))
    fertility, costs = (ElementTree.fromstring(plots.svg(drawn[name])) for name in ("fertility", "costs"))
    before, after = (float(bar.get("width")) for bar in fertility.findall("{*}rect"))
    assert before == 2 * after
    loss, gain, _ = ({key: float(bar.get(key)) for key in ("x", "width")} for bar in costs.findall("{*}rect"))
    assert abs(gain["x"] + gain["width"] - loss["x"]) < 0.2 and round(loss["width"] / gain["width"], 1) == 2.8
    assert "</text><script>&" in ElementTree.fromstring(plots.sheet(list(drawn.values()))).itertext()


def test_a_run_says_what_came_from_the_cache(report):
    def said(*cached):
        stages = [
            {"name": name, "cached": hit, "seconds": 1, "label": ""}
            for name, hit in zip(["count", "count", "train"], cached, strict=True)
        ]
        return [line for line in summary_lines(report | {"stages": stages}) if "cache" in line]

    assert said(False, False, False) == []
    assert said(True, False, False) == ["Ran count, train. The rest came from the cache."]
    assert said(True, True, True) == ["Every stage came from the cache."]
