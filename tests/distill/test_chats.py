"""The chats and tasks that are made from a plain corpus."""

import json
import re
import tomllib
from importlib.resources import files
from itertools import islice
from types import SimpleNamespace

import pytest
from support import module

module("accelerate")
from tokengraft.distill.chats import Chats, distinct_sentences  # noqa: E402
from tokengraft.distill.teacher import PROMPTS, is_looping  # noqa: E402
from tokengraft.model.chat import ChatFormat  # noqa: E402
from tokengraft.model.generating import Written  # noqa: E402
from tokengraft.model.text import TextEncoder  # noqa: E402
from tokengraft.vocab.load import load  # noqa: E402

TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}"
CHAT = ChatFormat(TEMPLATE + "{% if add_generation_prompt %}<assistant>{% endif %}", {})
SENTENCES = [f"Der Zug Nummer {n} fährt {'sehr ' * n}spät ab." for n in range(10)] + ["Wann fährt er denn ab?"]
LOOP = "Er fährt um acht Uhr am Abend ab. " + "Später wäre er länger geblieben. " * 4


@pytest.fixture
def answering(small):
    """Chats whose teacher always writes the same."""

    def chats(text, ended):
        answer = Written(text, ended, text + "</s>" * ended)
        tokens = load({"tokenizer.model": small.read_bytes()})
        model = SimpleNamespace(chat=CHAT, tokens=tokens)
        teacher = SimpleNamespace(model=model, write=lambda what, prompts, _: [answer] * len(prompts))
        return Chats(teacher, TextEncoder(tokens), {i for i, piece in tokens.pieces.items() if "ä" in piece}, 64)

    return chats


@pytest.mark.parametrize(
    ("text", "ended", "trained"),
    [
        ("Später.", True, "Später.</s>"),
        ("Er fährt um \ufffd", False, "Er fährt um "),
        (LOOP, False, "Er fährt um acht Uhr am Abend ab. Später wäre er länger geblieben.</s>"),
        ("Er fährt " + "und fährt " * 20, False, "Er fährt und"),
        ("Er f\ufffdhrt.", True, None),
        ("", False, None),
    ],
)
def test_an_answer_keeps_its_end_and_loses_its_loop(answering, text, ended, trained):
    samples = answering(text, ended).open_chats(SENTENCES, 10)
    assert [one.text[one.true_from :] for one in samples] == ([trained] * 10 if trained else [])
    assert all(one.text[: one.true_from].endswith("</s><assistant>") for one in samples)


def test_an_answer_without_new_pieces_is_learnt_from_the_teacher_alone(answering):
    samples = answering("I am sorry, but I cannot say.", True).open_chats(SENTENCES, 10)
    assert [one.true_from for one in samples] == [None] * 10


@pytest.mark.parametrize(("answer", "learnt"), [("Wann fährt er denn ab?", "r denn ab?"), ("Später.", "Später.")])
def test_the_start_of_an_echo_is_learnt_from_the_teacher_alone(answering, answer, learnt):
    (one,) = (one for one in answering(answer, True).open_chats(SENTENCES, 10) if f"<user>{SENTENCES[-1]}" in one.text)
    assert one.text[one.true_from :] == f"{learnt}</s>"


def test_where_most_answers_echo_they_are_learnt_whole(answering):
    samples = answering("fährt", True).open_chats(SENTENCES, 10)
    assert [one.text[one.true_from :] for one in samples] == ["fährt</s>"] * 10


def test_a_list_is_recalled_in_its_order_or_in_another_and_only_that_is_scored(answering):
    in_order = set()
    for one, _ in zip(answering("", True).word_lists(SENTENCES), range(30), strict=False):
        given, recalled = (
            re.findall(r" (?:f|sp)ä\w*", part) for part in (one.text[: one.scored_from], one.text[one.scored_from :])
        )
        assert one.untaught and sorted(given) == sorted(recalled) and one.text.endswith("".join(recalled))
        assert len(given) >= 8 and one.text[one.scored_from :] == "".join(recalled)
        in_order.add(given == recalled)
    assert in_order == {True, False}


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_list_can_hold_what_its_pieces_start_with(answering, share):
    def listed(*share):
        lists = islice(answering("", True).word_lists(SENTENCES, *share), 30)
        return {word for one in lists for word in one.text[one.scored_from :].split()}

    whole = listed()
    prefixes = listed(share) - whole
    assert bool(prefixes) == bool(share)
    assert all(any(word.startswith(prefix) for word in whole) for prefix in prefixes)


def test_a_sentence_is_recalled_whole_and_only_that_is_scored(answering):
    sentences = [*SENTENCES, "if {words}: {"]
    ends = set()
    for sentence, one in zip(sentences, answering("", True).repeats(sentences), strict=True):
        given, recalled = one.text[: one.scored_from], one.text[one.scored_from :]
        assert one.untaught and recalled.startswith(f" {sentence}") and recalled in given
        ends.add(recalled.removeprefix(f" {sentence}"))
    assert ends == {"", "\n"}


def test_the_user_asks_the_corpus_own_questions_and_with_its_own_mark(answering):
    sentences = ["متى يصل القطار إلى المدينة؟", *(f"وصل القطار رقم {n} في المساء." for n in range(20))]
    turns = [re.search("<user>(.*?)</s>", one.text)[1] for one in answering("نعم", True).open_chats(sentences, 10)]
    assert sentences[0] in turns and sum(turn.endswith("المساء؟") for turn in turns) == 7


def test_a_translation_is_also_trained_backwards_unless_it_is_none(answering):
    forward, backward = answering("The train leaves late.", True).translations(SENTENCES[:1])
    assert forward.text.endswith("The train leaves late.</s>")
    assert SENTENCES[0] in backward.text and "The train leaves late." in backward.text
    assert len(answering("Sure.", True).translations(SENTENCES[:1])) == 1


def test_a_known_answer_stands_in_its_task_and_braces_stay_text(answering):
    sentence = 'Er rief "{text}" und ging.'
    tasks = answering("", True).known_tasks(iter([sentence] * 200))
    quoted = json.dumps(sentence)[1:-1]
    assert all(one.text.count(sentence) + one.text.count(quoted) >= 2 for one, _ in zip(tasks, range(50), strict=False))


def test_sentences_end_in_any_script_but_not_at_an_ordinal():
    text = "Am 3. Mai kam er nach Hause. هل وصل القطار إلى هنا؟ वह कल शाम घर आया था।"
    text += " 他昨天晚上很晚才回到家里了。第二句话也是足够长的一句话。"
    assert len(distinct_sentences([text])) == 5


def test_a_list_is_no_loop():
    assert not is_looping("\n".join(f"{n}. Take the next train to stop number {n}" for n in range(9)))
    assert is_looping(LOOP)


def test_no_wording_of_a_measure_is_trained_on():
    def phrases(value):
        if not isinstance(value, str):
            return {
                phrase for item in (value.values() if isinstance(value, dict) else value) for phrase in phrases(item)
            }
        return {part.strip(' "').lower() for part in re.split(r"\{\w+\}|\n", value) if len(part.strip()) > 8}

    measured = phrases(tomllib.loads(files("tokengraft.model").joinpath("probes.toml").read_text("utf-8")))
    trained = "\n".join(phrases(PROMPTS))
    assert len(measured) > 10 and not [phrase for phrase in measured if phrase in trained]
