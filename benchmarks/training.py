"""How much training a good start saves: the recipe in examples/ from three starts, on the same text."""

import argparse
import runpy
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import torch
from matplotlib.figure import Figure
from measuring import TOKENIZER, measured, print_table
from smollm import BASE, TESTS, bits_per_byte, grown, loaded
from transformers import AutoTokenizer, TrainerCallback

RECIPE = runpy.run_path(str(Path(__file__).parent.parent / "examples/continue_pretraining.py"))
COLOURS = {"transformers' resize": "#98a2b3", "Mean of parts (--weights)": "#e8710a", "--calibrate": "#2f81f7"}
Curve = dict[int, list[float]]  # by the tokens trained on


class Scoring(TrainerCallback):
    def __init__(self, model, tokenizer) -> None:
        self.tokenizer, self.steps = tokenizer, 0
        self.curve: Curve = {0: bits_per_byte(model, tokenizer, args.lines)}

    def on_step_end(self, *_, model, **__) -> None:
        self.steps += 1
        if self.steps % args.every == 0:
            self.curve[self.steps * args.batch_size * args.length] = bits_per_byte(model, self.tokenizer, args.lines)


def starts(folder: Path, corpus: Path):
    torch.manual_seed(0)
    model = loaded(BASE)[0]
    model.resize_token_embeddings(len(AutoTokenizer.from_pretrained(folder)))
    yield model
    for options in ([], ["--calibrate", "--training-data", corpus]):
        measured([*TOKENIZER, "weights", folder, *options])
        yield loaded(folder)[0]


def plot(curves: dict[str, Curve], base: list[float]) -> None:
    figure = Figure((9, 4), layout="constrained")
    for n, (axes, language) in enumerate(zip(figure.subplots(1, 2), TESTS, strict=True)):
        for name, curve in curves.items():
            thousands, bits = [tokens / 1000 for tokens in curve], [both[n] for both in curve.values()]
            axes.plot(thousands, bits, "o-", color=COLOURS[name], markersize=3, label=name)
        axes.axhline(base[n], color="black", linestyle="--", linewidth=1, label="The base, with its own tokenizer")
        shade = (0, args.row_steps * args.batch_size * args.length / 1000)
        axes.axvspan(*shade, color="#f0f2f5", zorder=0, label="Only the new rows train")
        axes.set(title=language, xlabel="Thousands of training tokens", ylabel="Bits per byte")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(args.plot, dpi=110)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--plot", default="training.png", help="where to draw the curves (default: training.png)")
SIZES = {"row-steps": 40, "lora-steps": 80, "batch-size": 2, "length": 256, "every": 20, "lines": 50}
for name, default in SIZES.items():
    parser.add_argument(f"--{name}", type=int, default=default, help=f"(default: {default})")
args = parser.parse_args()
base, curves = bits_per_byte(*loaded(BASE), args.lines), {}
with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
    folder, corpus = grown(Path(scratch))
    settings = RECIPE["parser"]().parse_args([str(folder), "--training-data", str(corpus), "--output", scratch])
    vars(settings).update(vars(args))
    tokenizer, new_ids = AutoTokenizer.from_pretrained(folder), RECIPE["read_report"](folder)["new_ids"]
    data = RECIPE["blocks"](tokenizer, [corpus], args.length)
    for name, model in zip(COLOURS, starts(folder, corpus), strict=True):
        RECIPE["train"](model, new_ids, data, settings, [scoring := Scoring(model, tokenizer)])
        curves[name] = scoring.curve
print(f"The base: {base[0]:.3f} / {base[1]:.3f}\n")
rows = (
    [f"{tokens:,}", *("{:.3f} / {:.3f}".format(*curve[tokens]) for curve in curves.values())]
    for tokens in scoring.curve
)
print_table(["Training tokens", *curves], rows)
plot(curves, base)
