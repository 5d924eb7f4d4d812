"""What each part of the distillation's recipe gives: SmolLM2 with German pieces, on text that no measure uses.

A run trains on nine tenths of the corpus, and is scored on the rest and on the model-written `german.toml`.
It saves its figures in FOLDER, and the table shows all that is there.
A run with `own_tokenizer=True` trains the base on the same text instead.
"""

import argparse
import ast
import gzip
import json
import tempfile
import time
import tomllib
from contextlib import ExitStack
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
GERMAN = tomllib.loads(Path(__file__).with_name("german.toml").read_text(encoding="utf-8"))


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


def read_scores(model: Model, articles: list[str]) -> dict[str, float]:
    pages = [list(stretches(one, 600))[:7] for one in articles if len(one) > 4200]
    later, again = zip(
        *(
            comparing.bits_of_parts(model, " ".join(page[:4]), [f" {' '.join(page[4:])}", f"\n{page[0]}"])
            for page in pages
        ),
        strict=True,
    )
    sentences = spaced([one for one in distinct_sentences(articles) if 40 < len(one) < 160], 150)
    return {
        "Line": bits(model, [("", one) for one in sentences]),
        "Page": round(sum(later) / sum(len(" ".join(page[4:]).encode()) for page in pages), 3),
        "Far copy": round(sum(again) / sum(len(page[0].encode()) for page in pages), 3),
        "Near copy": bits(model, [(f"a) Gut.\nb) Gut.\n\na) {one}\nb)", f" {one}\n") for one in sentences]),
        "English": bits(model, [("", one) for one in english_lines(100)]),
    }


def written_scores(model: Model) -> tuple[dict[str, float], dict[str, list[str]]]:
    found, texts = {}, {}
    for name, order in (("German", 1), ("English", -1)):
        pairs = [pair[::order] for pair in GERMAN["pairs"]]
        # Each line follows other examples, as a poor model's answers hang on them.
        prompts = [
            "".join(f"- {source}\n  ({target})\n" for source, target in (pairs[n - 2], pairs[n - 1]))
            + f"- {asked}\n  ("
            for n, (asked, _) in enumerate(pairs)
        ]
        wanted = [target for _, target in pairs]
        written = generate(model, prompts, 48, enough=lambda text: "\n" in text)
        texts[name] = [one.text.split("\n")[0].rstrip(")")[:100] for one in written]
        found[f"Bits into {name}"] = bits(model, list(zip(prompts, wanted, strict=True)))
        found[f"chrF into {name}"] = round(corpus_chrf(texts[name], [wanted]).score, 1)
    asked = GERMAN["questions"]
    answers = generate(model, model.chat_prompts(asked), 128, enough=lambda text: len(text) > probes.ROOM)
    texts["chat"] = [one.text[: probes.ROOM] for one in answers]
    found["Loops"] = sum(map(probes.loops, texts["chat"]))
    found["Echoes"] = sum(map(probes.echoes, asked, texts["chat"]))
    return found, texts


def run(folder: Path, label: str, rows: int) -> None:
    lines = gzip.decompress((DATA / "corpora/tasks/de.train.txt.gz").read_bytes()).decode().splitlines()
    cut, adapted, device = len(lines) * 9 // 10, folder / f"de-{rows}", default_device()
    if not adapted.exists():
        (corpus := folder / "de.txt").write_text("\n".join(lines[:cut]), encoding="utf-8")
        goal = ["--original", BASE, "--grow", rows, "--training-data", corpus]
        measured([*TOKENIZER, "pipeline", *goal, "--output", adapted])
    with ExitStack() as stack:
        began = time.process_time()
        if label == "base":
            files = stack.enter_context(whole(Checkpoint(BASE)))
        else:
            options = {name: ast.literal_eval(value) for name, value in (one.split("=") for one in label.split())}
            files = trained(stack, adapted, lines[:cut], options)
        minutes = round((time.process_time() - began) / 60, 1)
        model = Model(files, "causal", device, fastest_dtype(device))
        scores, texts = written_scores(model)
        figures = {"Rows": rows, "Run": label or "defaults"} | read_scores(model, lines[cut:]) | scores
    saved = {"figures": figures | {"CPU minutes": minutes}, "texts": texts}
    Path(f"{adapted}-{label.replace(' ', '-')}.json").write_text(json.dumps(saved, ensure_ascii=False), "utf-8")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, metavar="FOLDER")
parser.add_argument("runs", nargs="*", metavar="RUN", help='`base`, or DistillConfig\'s "tokens=20000 chat_share=0"')
parser.add_argument("--grow", type=int, default=200, metavar="N")
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)
for fields in args.runs:
    run(args.folder.absolute(), fields, args.grow)
shown = [json.loads(one.read_bytes())["figures"] for one in sorted(args.folder.glob("*.json"))]
if shown:
    print_table(list(shown[0]), [list(one.values()) for one in shown])
