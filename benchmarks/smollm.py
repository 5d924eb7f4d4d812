"""What the benchmarks of new rows share: SmolLM2 with 1,000 Arabic ids more, scored through transformers alone."""

import gzip
import math
from itertools import islice
from pathlib import Path

import torch
from measuring import DATA, TOKENIZER, measured
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
TESTS = {"Arabic": DATA / "corpora/ar.test.txt", "English": DATA / "corpora/keep/en.txt"}
logging.disable_progress_bar()


def grown(scratch: Path) -> tuple[Path, Path]:
    """The adapted tokenizer's folder, and its corpus: the first 40,000 Arabic lines."""
    folder, corpus, goal = scratch / "tokenizer", scratch / "arabic.txt", ["--original", BASE, "--grow", 1000]
    with gzip.open(DATA / "corpora/ar.train.txt.gz") as lines:
        corpus.write_bytes(b"".join(islice(lines, 40_000)))
    measured([*TOKENIZER, "train", *goal, "--training-data", corpus, "--output-prefix", scratch / "new"])
    measured([*TOKENIZER, "merge", *goal, "--new", scratch / "new.json", "--output", folder])
    return folder, corpus


def loaded(folder: str | Path) -> tuple:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), AutoTokenizer.from_pretrained(folder)


@torch.no_grad()
def bits_per_byte(model, tokenizer, count: int) -> list[float]:
    """On the last lines of each test text: news, which neither training nor calibration sees.

    Each line follows a line break. After its start token, a chat model expects the name of a role.
    """
    figures, newline = [], tokenizer.encode("\n")
    for path in TESTS.values():
        lines, nats = path.read_text(encoding="utf-8").splitlines()[-count:], 0.0
        encoded = sorted(([*newline, *ids] for ids in tokenizer(lines)["input_ids"]), key=len)
        for start in range(0, len(encoded), 6):
            batch = encoded[start : start + 6]
            labels = torch.tensor([ids + [-100] * (len(batch[-1]) - len(ids)) for ids in batch], device=model.device)
            nats += model(labels.clamp(min=0), labels=labels).loss.item() * sum(len(ids) - 1 for ids in batch)
        figures.append(nats / math.log(2) / sum(len(line.encode()) for line in lines))
    return figures
