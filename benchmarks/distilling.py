"""What each part of the distillation's recipe gives, in German, Arabic or English, on text that no causal measure uses.

A run is scored on XQuAD's paragraphs and on the model-written `questions.toml`.
English learns phrases from medical answers, and neither translates nor chats.
It saves its figures in FOLDER, and the table shows all that is there.
A run with `own_tokenizer=True` trains the base on the same text instead.
"""

import argparse
import ast
import gzip
import json
import random
import re
import tempfile
import tomllib
from contextlib import ExitStack
from functools import cache
from itertools import chain
from pathlib import Path

import torch
from measuring import DATA, TOKENIZER, measured, print_table
from sacrebleu import corpus_chrf

from tokengraft.distill.chats import distinct_sentences
from tokengraft.distill.data import Text
from tokengraft.distill.distilling import Setup, processes
from tokengraft.distill.losses import CausalLoss
from tokengraft.distill.stored import StoredTensors
from tokengraft.distill.teacher import TeacherText
from tokengraft.model import comparing, probes
from tokengraft.model.checkpoint import Checkpoint
from tokengraft.model.generating import generate
from tokengraft.model.lines import english_lines, sample_passages, spaced, stretches
from tokengraft.model.measuring import overlaid, whole
from tokengraft.model.rows import initialized
from tokengraft.model.running import Model, default_device, fastest_dtype
from tokengraft.vocab.source import fetch_tokenizer

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORPORA, CASES = {"de": "tasks/de.train.txt.gz", "ar": "ar.train.txt.gz", "en": "tasks/medical.train.txt.gz"}, 190
QUESTIONS = tomllib.loads(Path(__file__).with_name("questions.toml").read_text(encoding="utf-8"))


class BasesOwnLoss(CausalLoss):
    """The base goes on training with its own tokenizer: cross-entropy on the same text, with the same LoRA."""

    def forward(self, batch) -> torch.Tensor:
        rows = batch.teachers
        with self.student.old_rows():
            states = self.model.states(rows).last.split([len(row) for row in rows])
            logits = self.model.logits(torch.cat([one[:-1] for one in states]))
        true = torch.tensor([i for row in rows for i in row[1:]], device=self.model.device)
        return torch.nn.functional.cross_entropy(logits, true, reduction="sum")


def trained(stack: ExitStack, adapted: Path, lines: list[str], options: dict) -> dict:
    checkpoint, files, own = Checkpoint(BASE), fetch_tokenizer(str(adapted)), options.pop("own_tokenizer", False)
    start, paths = stack.enter_context(initialized(checkpoint, files)), stack.enter_context(checkpoint.local())
    setup = Setup(checkpoint, paths, files, start.files, Text(sample_passages(lines)), **options)
    # What the base writes for one run serves the next.
    training = setup.training(teacher=TeacherText(setup.model, processes(), f"{adapted}.texts"))
    student, weights = training.loss.student, start.files
    if own:
        training.loss.__class__ = BasesOwnLoss
        student.rows, student.output_rows, student._start = {}, None, StoredTensors(paths, checkpoint.shards)
        files, weights = checkpoint.files, paths
    training.run()
    return overlaid(files, {**weights, **student.write(Path(stack.enter_context(tempfile.TemporaryDirectory())))})


def bits(model: Model, pairs: list[tuple[str, str]]) -> float:
    """Per byte of each second text, after its first."""
    prompts, texts = zip(*pairs, strict=True)
    return round(comparing.bits(model, prompts, texts, lambda _: None).sum() / len("".join(texts).encode()), 3)


def xquad(language: str) -> list[list[str]]:
    """The paragraphs of each article."""
    articles = json.loads(gzip.decompress((DATA / f"corpora/tasks/xquad.{language}.json.gz").read_bytes()))["data"]
    return [[part["context"].strip("\ufeff ") for part in one["paragraphs"]] for one in articles]


@cache
def sentence_pairs(language: str) -> list[tuple[str, str]]:
    """With the English second, from paragraphs that have as many sentences in both."""
    found = []
    for both in zip(chain(*xquad(language)), chain(*xquad("en")), strict=True):
        ours, english = (distinct_sentences([one]) for one in both)
        found += zip(ours, english, strict=True) if len(ours) == len(english) else ()
    return spaced(
        [pair for pair in found if 40 < len(pair[1]) < 170 and 0.6 < len(pair[0]) / len(pair[1]) < 1.6], CASES
    )


def first_lines(model: Model, prompts: list[str]) -> list[str]:
    written = generate(model, prompts, 200, enough=lambda text: "\n" in text or len(text) > 220)
    return [one.text.split("\n")[0].strip()[:220] for one in written]


def exact(model: Model, pairs: list[tuple[str, str]]) -> int:
    """The percentage of second texts that the model writes after their first."""
    prompts, texts = zip(*pairs, strict=True)
    return round(100 * sum(map(str.__eq__, first_lines(model, list(prompts)), map(str.strip, texts))) / len(texts))


def read_scores(model: Model, language: str) -> dict[str, float]:
    pages = [list(stretches(" ".join(one), 400))[:7] for one in xquad(language)]
    pages = spaced([page for page in pages if len(page) == 7], CASES // 6)
    parts = ((" ".join(page[:4]), [f" {' '.join(page[4:])}", f"\n{page[0]}"]) for page in pages)
    later, again = zip(*(comparing.bits_of_parts(model, *one) for one in parts), strict=True)
    sentences = [one for one, _ in sentence_pairs(language)]
    copies = [(f"a) OK.\nb) OK.\n\na) {one}\nb)", f" {one}\n") for one in sentences]
    draw, words, recalls = random.Random(0), sorted(set(re.findall(r"\w{5,}", " ".join(sentences)))), []
    for _ in sentences:
        boxes = list(zip(["red", "blue", "green", "black"], draw.sample(words, 4), strict=True))
        (colour, word), said = draw.choice(boxes[1:]), "".join(f"The {a} box says {b}\n" for a, b in boxes + boxes[:1])
        recalls.append((f"{said}The {colour} box says", f" {word}\n"))
    return {
        "Line": bits(model, [("", one) for one in sentences]),
        "Page": round(sum(later) / sum(len(" ".join(page[4:]).encode()) for page in pages), 3),
        "Far copy": round(sum(again) / sum(len(page[0].encode()) for page in pages), 3),
        "Near copy": bits(model, copies),
        "Copied": exact(model, copies),
        "Recall": bits(model, recalls),
        "Recalled": exact(model, recalls),
        "English": bits(model, [("", one) for one in english_lines(100)]),
    }


def written_scores(model: Model, language: str) -> tuple[dict[str, float], dict[str, list[str]]]:
    found, texts = {}, {}
    for name, order in (("into English", 1), ("from English", -1)):
        pairs = [pair[::order] for pair in sentence_pairs(language)]
        # Each line follows other examples, as a poor model's answers hang on them.
        prompts = [
            "".join(f"- {source}\n  ({target})\n" for source, target in (pairs[n - 50], pairs[n - 25]))
            + f"- {asked}\n  ("
            for n, (asked, _) in enumerate(pairs)
        ]
        texts[name] = [one.rstrip(")") for one in first_lines(model, prompts)]
        found[f"chrF {name}"] = round(corpus_chrf(texts[name], [[target for _, target in pairs]]).score, 1)
    asked = QUESTIONS[language]
    answers = generate(model, model.chat_prompts(asked), 256, enough=lambda text: len(text) > probes.ROOM)
    texts["chat"] = [one.text[: probes.ROOM] for one in answers]
    found["Loops"] = sum(map(probes.loops, texts["chat"]))
    found["Echoes"] = sum(map(probes.echoes, asked, texts["chat"]))
    return found, texts


def run(folder: Path, label: str, language: str, rows: int) -> None:
    corpus, adapted, device = DATA / "corpora" / CORPORA[language], folder / f"{language}-{rows}", default_device()
    if not adapted.exists():
        goal = ["--original", BASE, "--grow", rows, "--training-data", corpus, *["--phrases"] * (language == "en")]
        measured([*TOKENIZER, "pipeline", *goal, "--output", adapted])
    with ExitStack() as stack:
        if label == "base":
            files = stack.enter_context(whole(Checkpoint(BASE)))
        else:
            options = {name: ast.literal_eval(value) for name, value in (one.split("=") for one in label.split())}
            files = trained(stack, adapted, gzip.decompress(corpus.read_bytes()).decode().splitlines(), options)
        model = Model(files, "causal", device, fastest_dtype(device))
        scores, texts = ({}, {}) if language == "en" else written_scores(model, language)
        figures = {"Pieces": adapted.name, "Run": label or "defaults"} | read_scores(model, language) | scores
    saved = json.dumps({"figures": figures, "texts": texts}, ensure_ascii=False)
    Path(f"{adapted}-{label.replace(' ', '-')}.json").write_text(saved, "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument(
        "runs", nargs="*", metavar="RUN", help='`base`, or DistillConfig\'s "tokens=20000 chat_share=0"'
    )
    parser.add_argument("--language", choices=CORPORA, default="de")
    parser.add_argument("--grow", type=int, default=200, metavar="N")
    args = parser.parse_intermixed_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for fields in args.runs:
        run(args.folder.absolute(), fields, args.language, args.grow)
    shown = [json.loads(one.read_bytes())["figures"] for one in sorted(args.folder.glob("*.json"))]
    if columns := list(dict.fromkeys(chain(*shown))):
        print_table(columns, [[one.get(column, "") for column in columns] for one in shown])
