"""Fertility, time and memory of `train` plus `merge`, beside the overwrite baseline and plain SentencePiece training.

python benchmarks/adapting.py [--repeats N] [WORD ...]    # only the rows whose name has all these words
"""

import argparse
import gzip
import json
import random
import shutil
import sys
import tempfile
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import regex
from huggingface_hub import hf_hub_download
from measuring import DATA, PLAIN_SENTENCEPIECE, TOKENIZER, Cost, measured, print_table
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from tokengraft.vocab.formats.sentencepiece import tokenizer_json

XLMR = "FacebookAI/xlm-roberta-base"
LANGUAGES = {"Arabic": "ar", "Finnish": "fi", "Thai": "th"}
ROWS = [
    ("Mistral v1", "Arabic"),
    ("Mistral v1", "Finnish"),
    ("Mistral v1", "Thai"),
    ("InternLM", "Arabic"),
    ("XLM-R", "Arabic"),
    ("LLM-jp", "Arabic"),
    ("Mistral v1", "Arabic", "--phrases"),
    ("InternLM", "Arabic", "--phrases"),
    ("Mistral v1", "Finnish", "--keep-text", DATA / "corpora/keep/de.txt"),
]


def read_model(path: Path) -> ModelProto:
    return ModelProto.FromString(path.read_bytes())


def encoded(model: ModelProto, path: Path) -> list[list[int]]:
    return SentencePieceProcessor.from_proto(model.SerializeToString()).encode(path.read_text().splitlines())


def fertility(model: ModelProto, path: Path) -> str:
    return f"{sum(map(len, encoded(model, path))) / len(path.read_text().split()):.3f}"


def english_changed(base: ModelProto, model: ModelProto) -> str:
    before, after = (encoded(one, DATA / "corpora/keep/en.txt") for one in (base, model))
    return f"{sum(map(list.__ne__, before, after)) / len(before):.0%}"


def base_file(name: str) -> Path:
    if name == "Mistral v1":
        return Path(str(distribution("mistral-common").locate_file("mistral_common/data/tokenizer.model.v1")))
    if name == "XLM-R":
        return Path(hf_hub_download(XLMR, "sentencepiece.bpe.model"))
    return DATA / f"bases/{name.lower()}.model"


def quickest(*commands: list[object]) -> Cost:
    """The commands one after another, in the quickest of the repeats."""
    runs = [[measured(command) for command in commands] for _ in range(args.repeats)]
    return min(Cost(sum(cost.seconds for cost in run), max(cost.peak_mb for cost in run), "") for run in runs)


@cache
def corpus(language: str) -> Path:
    path = scratch / f"{language}.txt"
    path.write_bytes(gzip.decompress((DATA / f"corpora/{LANGUAGES[language]}.train.txt.gz").read_bytes()))
    return path


@cache
def yardstick(language: str, kind: str) -> tuple[Cost, ModelProto]:
    cost = quickest([sys.executable, "-c", PLAIN_SENTENCEPIECE, corpus(language), scratch / "plain", kind])
    return cost, read_model(scratch / "plain.model")


def overwritten(base: ModelProto, trained: ModelProto) -> ModelProto:
    """The usual method: an unrelated tokenizer's pieces, with their scores, over the base's Han pieces in order."""
    model = ModelProto.FromString(base.SerializeToString())
    known, han = {entry.piece for entry in base.pieces}, regex.compile(r"\p{Han}")
    shortest = 1 if base.trainer_spec.byte_fallback else 2
    slots = [e for e in model.pieces if e.type == e.NORMAL and len(e.piece) >= shortest and han.search(e.piece)]
    new = [entry for entry in trained.pieces if entry.type == entry.NORMAL and entry.piece not in known]
    for slot, entry in zip(slots, new, strict=False):
        slot.CopyFrom(entry)
    return model


def row(name: str, language: str, *options: object) -> list[object]:
    base, test = read_model(base_file(name)), DATA / f"corpora/{LANGUAGES[language]}.test.txt"
    plain, trained = yardstick(language, TrainerSpec.ModelType.Name(base.trainer_spec.model_type).lower())
    goal = ["--original", XLMR if name == "XLM-R" else base_file(name), "--replacement-languages", "CJK_merged"]
    goal += ["--vocab-size", 500_000]  # every freed id, as the usual method fills them all
    shutil.rmtree(scratch / "out", ignore_errors=True)
    ours = quickest(
        [*TOKENIZER, "train", *goal, *options, "--training-data", corpus(language), "--output-prefix", scratch / "new"],
        [*TOKENIZER, "merge", *goal, "--new", scratch / "new.model", "--output", scratch / "out"],
    )
    adapted, baseline = read_model(scratch / "out/tokenizer.model"), overwritten(base, trained)
    return [
        ", ".join([name, language, *(f"`{option}`" for option in options[:1])]),
        f"{json.loads((scratch / 'out/report.json').read_text())['pieces']['new']:,}",
        *(fertility(model, test) for model in (base, baseline, adapted)),
        f"{english_changed(base, baseline)} / {english_changed(base, adapted)}",
        f"{ours.seconds:.1f} s = {ours.seconds / plain.seconds:.2f} × {plain.seconds:.1f} s",
        f"{ours.peak_mb:,.0f} MB = {ours.peak_mb / plain.peak_mb:.1f} × {plain.peak_mb:,.0f} MB",
    ]


def large_base() -> Path:
    """Gemma is gated, so this stands in: InternLM, filled up to 256,000 pieces with joins of its Latin ones."""
    model, folder, choose = read_model(base_file("InternLM")), scratch / "large", random.Random(0).choice
    known = {entry.piece for entry in model.pieces}
    latin = sorted(filter(regex.compile("▁?[a-z]{2,5}").fullmatch, known))
    while len(known) < 256_000:
        if (piece := choose(latin) + choose(latin).lstrip("▁")) not in known:
            known.add(piece)
            model.pieces.add(piece=piece, score=-len(known))
    folder.mkdir()
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_json(model)))
    return folder


def large_run() -> None:
    goal = ["--original", large_base(), "--replacement-languages", "CJK_merged", "--vocab-size", 32_000, "--evaluate"]
    places = ["--training-data", corpus("Arabic"), "--output", scratch / "large-out", "--store", scratch / "store"]
    cost = measured([*TOKENIZER, "pipeline", *goal, *places, "--json"])
    report = json.loads(cost.output)
    cells = [f"{report['vocabulary_size']:,}", f"{report['pieces']['new']:,}", f"{cost.seconds:.0f} s"]
    print_table(["Base's pieces", "New pieces", "Whole pipeline", "Memory"], [[*cells, f"{cost.peak_mb:,.0f} MB"]])


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("words", nargs="*", help="`large` is the 256,000-piece base")
parser.add_argument("--repeats", type=int, default=1)
args = parser.parse_args()
with tempfile.TemporaryDirectory() as temporary:
    scratch = Path(temporary)
    header = ["Base, corpus", "Slots", "Base", "Overwrite", "tokengraft", "English lines changed", "Time", "Memory"]
    print_table(header, (row(*one) for one in ROWS if all(word in str(one) for word in args.words)))
    if args.words in ([], ["large"]):
        large_run()
