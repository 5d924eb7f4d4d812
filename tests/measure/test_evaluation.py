import json
from types import SimpleNamespace

import pytest
from corpora import prepare_corpus
from support import EXAMPLES

from tokengraft.graft.placing import place
from tokengraft.learn.learning import learn
from tokengraft.measure import excerpts
from tokengraft.measure.costs import writing_of
from tokengraft.measure.evaluation import evaluate_graft
from tokengraft.settings import Goal
from tokengraft.settings.corpus import CountOptions, ReadOptions
from tokengraft.vocab.load import load_vocabulary
from tokengraft.vocab.samples import sample_lines
from tokengraft.vocab.source import fetch_tokenizer

LINES = (EXAMPLES / "arabic.txt").read_text().splitlines()


def grafted(location, **goal):
    base = load_vocabulary(fetch_tokenizer(str(location)))
    corpus = prepare_corpus([str(EXAMPLES / "arabic.txt")], ReadOptions(), CountOptions())
    learnt, grow = learn(base, corpus, Goal(**goal)), goal.get("grow", 0)

    def with_slots(limit=None):
        return base.edited(place(base, learnt, grow=grow, limit=limit)[0])

    adapted = with_slots()
    return SimpleNamespace(
        base=base,
        adapted=adapted,
        with_slots=with_slots,
        evaluate=lambda **texts: evaluate_graft(base, adapted, learnt, grow=grow, **texts).model_dump(),
    )


@pytest.fixture(scope="module")
def graft(mistral):
    return grafted(mistral, replacement_languages=["Han", "Armenian"])


def tokens(vocabulary, lines):
    return sum(map(len, vocabulary.encode(lines)))


def fertility(vocabulary, lines):
    return tokens(vocabulary, lines) / len(" ".join(lines).split())


def costs(evaluation):
    return {(cost["language"], cost["text"]): cost for cost in evaluation["costs"]}


def test_each_point_of_the_curve_is_the_tokenizer_with_that_many_slots(graft):
    evaluation = graft.evaluate(test=iter(LINES))
    first, *inner, last = evaluation["curve"]
    assert first == {"slots": 0, "fertility": fertility(graft.base, LINES)}
    assert last == {"slots": 1487, "fertility": fertility(graft.adapted, LINES)}
    assert [first["fertility"], last["fertility"]] == [evaluation[side]["fertility"] for side in ("before", "after")]
    assert len(inner) == 4
    for point in inner:
        assert point["fertility"] == pytest.approx(fertility(graft.with_slots(point["slots"]), LINES))
    assert json.loads(json.dumps(evaluation)) == evaluation


def test_on_a_long_text_the_curve_is_close_and_its_ends_exact(graft, shared, monkeypatch):
    monkeypatch.setattr(excerpts, "PART_CHARACTERS", 20_000)
    lines = (shared / "corpora/ar.test.txt").read_text().splitlines()
    curve = graft.evaluate(test=lines)["curve"]
    assert curve[-1]["fertility"] == fertility(graft.adapted, lines)
    assert curve[2]["fertility"] == pytest.approx(fertility(graft.with_slots(curve[2]["slots"]), lines), rel=0.01)


def test_costs_come_from_each_text_and_say_which(graft):
    chinese, russian = "中文的测试句子", ["Это первая строка.", "А это вторая."]
    found = costs(graft.evaluate(test=[*LINES, chinese, "12345"], keep=russian))
    assert found["Han", "test text"] == {
        "language": "Han",
        "script": "Han",
        "role": "replaced",
        "text": "test text",
        "lines": 1,
        "lines_changed": 1,
        "before": tokens(graft.base, [chinese]),
        "after": tokens(graft.adapted, [chinese]),
    }
    assert [language for language, text in found if text == "test text"] == ["Han"]
    assert (found["Cyrillic", "keep text"]["lines"], found["Cyrillic", "keep text"]["lines_changed"]) == (2, 0)
    assert [language for language, text in found if text == "evicted pieces"] == ["Armenian"]
    roles = {language: cost["role"] for (language, text), cost in found.items() if text == "model-written sample"}
    assert {language: role for language, role in roles.items() if role != "kept"} == {
        "Chinese": "replaced",
        "Japanese": "replaced",
        "Arabic": "target",
    }
    for cost in found.values():
        assert (cost["after"] > cost["before"]) == (cost["role"] == "replaced")
        assert (cost["lines_changed"] == 0) == (cost["role"] == "kept")


def test_the_samples_give_about_the_cost_that_real_text_pays(graft, shared):
    found = costs(graft.evaluate())
    for language, name in ("Chinese", "zh"), ("Japanese", "ja"):
        cost, lines = found[language, "model-written sample"], (shared / f"corpora/keep/{name}.txt").read_text().split()
        real = tokens(graft.adapted, lines) / tokens(graft.base, lines)
        assert cost["after"] / cost["before"] == pytest.approx(real, rel=0.2)


def test_without_test_text_there_are_costs_and_built_in_sentences(graft):
    evaluation = graft.evaluate()
    assert (evaluation["before"], evaluation["after"], evaluation["curve"]) == (None, None, [])
    assert len(evaluation["samples"]) == 5
    for sample in evaluation["samples"]:
        assert sample["direction"] == "rtl"
        assert "".join(one["text"] for one in sample["after"]) in sample_lines()["Arabic"]
        assert [any(one["kind"] == "new" for one in sample[side]) for side in ("before", "after")] == [False, True]


def test_a_test_text_that_nothing_changes_has_a_flat_curve(graft):
    evaluation = graft.evaluate(test=["the cat"])
    assert evaluation["curve"] == [{"slots": 0, "fertility": 1.0}, {"slots": 1487, "fertility": 1.0}]


def test_a_byte_level_base_that_grows(hub_model):
    graft = grafted(hub_model("openai-community/gpt2"), grow=64)
    evaluation = graft.evaluate(test=LINES)
    curve = [point["fertility"] for point in evaluation["curve"]]
    assert curve == sorted(set(curve), reverse=True) and curve[-1] == fertility(graft.adapted, LINES)
    assert evaluation["before"]["byte_fallback_rate"] > evaluation["after"]["byte_fallback_rate"]
    assert [cost["language"] for cost in evaluation["costs"] if cost["lines_changed"]] == ["Arabic"]


def test_the_samples_are_in_the_scripts_that_they_are_named_for():
    written = {language: set(map(writing_of, lines)) for language, lines in sample_lines().items()}
    assert all(len(scripts) == 1 for scripts in written.values())
    assert [written[name] for name in ("Chinese", "Japanese", "Code")] == [{"Han"}, {"Japanese"}, {"Latin"}]
