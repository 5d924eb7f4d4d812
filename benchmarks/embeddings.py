"""What new rows are worth: SmolLM2's bits per byte after it gains 1,000 Arabic ids. Needs the torch extra.

The folders are scored through transformers alone, on news text that neither training nor calibration saw.
"""

import argparse
import math
import tempfile
from pathlib import Path

import torch
from measuring import DATA, TOKENIZER, measured, print_table
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
CORPUS = DATA / "corpora/ar.train.txt.gz"
TESTS = (DATA / "corpora/ar.test.txt", DATA / "corpora/keep/en.txt")


@torch.no_grad()
def bits_per_byte(folder: str | Path, count: int) -> list[float]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    figures = []
    for path in TESTS:
        lines, nats = path.read_text(encoding="utf-8").splitlines()[:count], 0.0
        encoded = sorted(([tokenizer.bos_token_id, *ids] for ids in tokenizer(lines)["input_ids"]), key=len)
        for start in range(0, len(encoded), 6):
            batch = encoded[start : start + 6]
            labels = torch.tensor([ids + [-100] * (len(batch[-1]) - len(ids)) for ids in batch])
            nats += model(labels.clamp(min=0), labels=labels).loss.item() * sum(len(ids) - 1 for ids in batch)
        figures.append(nats / math.log(2) / sum(len(line.encode()) for line in lines))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=40, help="lines of each language to score (default: 40)")
    parser.add_argument("--steps", type=int, default=0, help="add a row that also trains the new rows for N steps")
    args = parser.parse_args()
    logging.disable_progress_bar()
    calibrate = ["--calibrate", "--training-data", CORPUS]
    methods = {"`--weights`: the mean of each piece's parts": [], "`--calibrate`": calibrate}
    if args.steps:
        methods[f"`--calibrate-steps {args.steps}`"] = [*calibrate, "--calibrate-steps", args.steps]

    with tempfile.TemporaryDirectory() as scratch:
        folder, goal = Path(scratch, "model"), ["--original", BASE, "--grow", 1000]
        measured([*TOKENIZER, "train", *goal, "--training-data", CORPUS, "--output-prefix", Path(scratch, "new")])
        measured([*TOKENIZER, "merge", *goal, "--new", Path(scratch, "new.json"), "--output", folder])
        base, results = bits_per_byte(BASE, args.lines), {}
        for name, options in methods.items():
            measured([*TOKENIZER, "weights", folder, *options])
            results[name] = bits_per_byte(folder, args.lines)

    usual = next(iter(results.values()))[0]
    rows = [["the base, with its own tokenizer", f"{base[0]:.3f}", "", f"{base[1]:.3f}", ""]]
    for name, (arabic, english) in results.items():
        closed = (usual - arabic) / (usual - base[0])
        rows.append([name, f"{arabic:.3f}", f"{closed:.0%}", f"{english:.3f}", f"{english / base[1] - 1:+.2%}"])
    print_table(["new rows", "Arabic bits per byte", "gap closed", "English bits per byte", "against the base"], rows)


if __name__ == "__main__":
    main()
