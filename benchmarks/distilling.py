"""What distillation is worth: SmolLM2 with 1,000 more ids, beside plain training and the base trained on the same text.

Each run saves its figures and its model in FOLDER, and the table and the plot show all that is there.
"""

import argparse
import dataclasses
import gzip
import json
import sysconfig
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import torch
from matplotlib.figure import Figure
from measuring import DATA, TOKENIZER, measured, print_table

from tokengraft.distill.course import Text
from tokengraft.distill.distilling import prepare
from tokengraft.distill.objectives import CausalObjective
from tokengraft.distill.settings import RECIPES
from tokengraft.model.comparing import bits
from tokengraft.model.lines import FULL, choose_lines, english_lines, sample_passages, without_lines
from tokengraft.model.measuring import evaluate_models
from tokengraft.model.rows import initialized
from tokengraft.report.models import Weights
from tokengraft.results.destination import Destination
from tokengraft.settings.corpus import ReadOptions

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
METHODS = {
    "distilled": ("Distilled", "#2f81f7"),
    "rows": ("Distilled, `--rows-only`", "#7a5af8"),
    "plain": ("Plain training", "#e8710a"),
    "base": ("The base, trained with its own tokenizer", "#98a2b3"),
}
LANGUAGES = {"ar": "Arabic", "fi": "Finnish", "python": "Python"}
MEASURES = ("plain", "copy", "translation", "english")


def texts(language: str, folder: Path) -> tuple[Path, Path, Path | None]:
    """The corpus, the test text, and its English."""
    corpus = folder / f"{language}.txt"
    if language != "python":
        with gzip.open(DATA / f"corpora/{language}.train.txt.gz") as lines:
            corpus.write_bytes(b"".join(islice(lines, 40_000)))
        return corpus, DATA / f"corpora/parallel/{language}.txt", DATA / "corpora/parallel/en.txt"
    # The standard library's modules, and another project's code to test on.
    corpus.write_bytes(b"".join(map(Path.read_bytes, sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))))
    other = sorted(Path(sysconfig.get_path("purelib"), "httpx").glob("*.py"))
    lines = [line for path in other for line in path.read_text(encoding="utf-8").splitlines() if len(line.strip()) > 40]
    (folder / "python.test.txt").write_text("\n".join(lines), encoding="utf-8")
    return corpus, folder / "python.test.txt", None


class PlainTraining(CausalObjective):
    """Cross-entropy on the new language's text alone, in the tokens of one `side`."""

    side = "student"

    def rows(self, examples) -> list[list[int]]:
        return [getattr(one, self.side) for one in examples if not one.kept]

    def backward(self, examples) -> float:
        if not (rows := self.rows(examples)):
            return 0.0
        model = self.student.model
        states = model.states(rows).last.split([len(row) for row in rows])
        logits = model.logits(torch.cat([one[:-1] for one in states]))
        true = torch.tensor([i for row in rows for i in row[1:]], device=model.device)
        loss = torch.nn.functional.cross_entropy(logits, true, reduction="sum")
        loss.backward()
        return float(loss.detach())

    def held_out_loss(self, examples) -> float:
        """Falls at each check, so that the last checkpoint is the one kept."""
        return -time.monotonic()


def run(language: str, method: str, tokens: int, folder: Path) -> dict:
    corpus, test, english = texts(language, folder)
    adapted = folder / f"{language}-tokenizer"
    if not adapted.exists():
        goal = ["--original", BASE, "--grow", 1000, "--training-data", corpus]
        measured([*TOKENIZER, "pipeline", *goal, "--output", adapted])
    sources = english.read_text(encoding="utf-8").splitlines() if english else None
    lines = choose_lines("", test.read_text(encoding="utf-8").splitlines(), sources, FULL)
    target, kept = lines.target, (lines.english or english_lines(30))[:30]
    tasks = {
        "plain": ([""] * len(target), target),
        "english": ([""] * 30, kept),
        "copy": ([f"{line}\n" for line in target[:20]], target[:20]),
        "translation": ([f"English: {line}\nTranslation:\n" for line in kept], target[:30]),
    }
    filled = filter(str.strip, corpus.read_text(encoding="utf-8").split("\n"))
    text = Text(without_lines(sample_passages(filled, 6_000_000), target))
    recipe = RECIPES["causal"]
    if method in ("plain", "base"):  # the same optimizer and windows, less the kept text and the repeats
        recipe = dataclasses.replace(recipe, repeated=0)

    destination = Destination(str(adapted), BASE, str(folder / f"{language}-{method}-{tokens}"))
    with ExitStack() as stack:
        start = stack.enter_context(initialized(destination.source, destination.files))
        paths = stack.enter_context(destination.source.local())
        model_files = destination.source, paths, destination.files, start.files
        training = prepare(*model_files, text, tokens, method == "rows", recipe=recipe)
        student, model = training.objective.student, training.objective.student.model
        if method in ("plain", "base"):
            training.objective.__class__ = PlainTraining
        if method == "base":
            training.objective.side = "teacher"
            stack.enter_context(student.old_rows())
        own, encoder = model.text, model.text if method == "base" else training.course.encoder
        found, spent = {"curve": {}}, 0.0

        def scored(names) -> dict[str, float]:
            nonlocal spent
            model.text, began = encoder, time.monotonic()
            totals = {name: bits(model, *tasks[name], lambda _: None).sum() for name in names}
            model.text, spent = own, spent + time.monotonic() - began
            return {name: total / len("".join(tasks[name][1]).encode()) for name, total in totals.items()}

        marks = {training.read[len(training.course.steps) * n // 8] for n in (2, 4, 6)} if args.curve else set()

        def after_step(read: int) -> None:
            if read in marks:
                found["curve"][read] = scored(["plain", "english"])
                print(language, method, read, found["curve"][read], flush=True)

        began = time.monotonic()
        training.run(after_step)
        found["minutes"] = (time.monotonic() - began - spent) / 60
        if method in ("plain", "base"):
            found["result"] = scored(MEASURES)
        else:
            destination.publish(start.files | student.write(folder), Weights(**start.summary), None)
    if "result" not in found:  # as users load it
        translations = [str(english)] if english else []
        (quality,) = evaluate_models([BASE, destination.output], [str(test)], translations, ReadOptions())
        found["quality"] = quality.model_dump()
        found["result"] = {name: score.result for name, score in quality.scores.items()}
    found["curve"][training.read[-1]] = found["result"]
    return found | {"language": language, "method": method, "tokens": tokens}


def show(runs: list[dict]) -> None:
    rows = []
    for one in runs:
        figures = [f"{one['result'][name]:.3f}" if name in one["result"] else "" for name in MEASURES]
        agreement = f"{one['result']['chat_agreement']:.1%}" if "quality" in one else ""
        if one["method"] == "distilled":
            scores = one["quality"]["scores"]
            base = [f"{scores[name]['base']:.3f}" if name in scores else "" for name in MEASURES]
            rows.append([one["language"], "The base", "", "", *base, ""])
        name = METHODS[one["method"]][0]
        rows.append([one["language"], name, f"{one['tokens']:,}", f"{one['minutes']:.0f}", *figures, agreement])
    print_table(["Text", "Model", "Tokens", "Minutes", "Plain", "Copy", "Translation", "English", "Chat"], rows)


def plot(runs: list[dict], path: str) -> None:
    """A row for each language."""
    bases = {one["language"]: one["quality"]["scores"] for one in runs if "quality" in one}
    figure = Figure((9, 0.5 + 3 * len(bases)), layout="constrained")
    for row, (language, base) in zip(figure.subplots(len(bases), 2, squeeze=False), bases.items(), strict=True):
        titles = {"plain": LANGUAGES[language], "english": f"English, after {LANGUAGES[language]}"}
        for axes, (measure, title) in zip(row, titles.items(), strict=True):
            for one in (one for one in runs if one["language"] == language):
                label, colour = METHODS[one["method"]]
                thousands, values = [int(n) / 1000 for n in one["curve"]], [at[measure] for at in one["curve"].values()]
                axes.plot(thousands, values, "o-", color=colour, markersize=4, label=label)
            axes.axhline(base[measure]["base"], color="black", linestyle="--", linewidth=1, label="The base")
            axes.set(title=title, xlabel="Thousands of the distilled model's tokens", ylabel="Bits per byte", xlim=0)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, metavar="FOLDER")
parser.add_argument("--language", choices=LANGUAGES, default="ar")
parser.add_argument("--methods", nargs="*", choices=METHODS, default=["distilled", "plain", "base"])
parser.add_argument("--tokens", type=int, default=77_000)
parser.add_argument("--curve", action="store_true", help="also score along the way")
parser.add_argument("--plot", metavar="FILE", help="where to draw the curves")
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)
for method in args.methods:
    figures = run(args.language, method, args.tokens, args.folder.absolute())
    (args.folder / f"{args.language}-{method}-{args.tokens}.json").write_text(json.dumps(figures, ensure_ascii=False))
saved = [json.loads(path.read_text()) for path in args.folder.glob("*.json")]
saved.sort(key=lambda one: (one["language"], list(METHODS).index(one["method"]), one["tokens"]))
show(saved)
if args.plot:
    plot(saved, args.plot)
