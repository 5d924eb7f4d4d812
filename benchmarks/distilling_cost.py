"""What a step of distillation costs: its time against the bare passes, and its memory with Llama 3's vocabulary."""

import argparse
import gzip
import json
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import torch
import transformers
from measuring import DATA, TOKENIZER, measured, print_table

from tokengraft.distill.course import Text
from tokengraft.distill.distilling import prepare
from tokengraft.distill.settings import RECIPES
from tokengraft.distill.student import RANK
from tokengraft.distill.training import PASS_TOKENS
from tokengraft.model.checkpoint import Checkpoint
from tokengraft.model.lines import english_lines
from tokengraft.model.rows import initialized
from tokengraft.model.running import batches
from tokengraft.vocab.source import fetch_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_8B = {"vocab_size": 128_256, "hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32}
LLAMA_8B |= {"num_key_value_heads": 8, "num_hidden_layers": 32, "bos_token_id": 128_000, "eos_token_id": 128_001}


def adapted(base: object, rows: int, corpus: Path, folder: Path) -> Path:
    goal = ["--original", base, "--grow", rows]
    measured([*TOKENIZER, "train", *goal, "--training-data", corpus, "--output-prefix", folder / "new"])
    measured([*TOKENIZER, "merge", *goal, "--new", folder / "new.json", "--output", folder / "adapted"])
    return folder / "adapted"


def bare_passes(student, examples) -> None:
    """The teacher's forward pass with logits at the student's places, and the student's forward and backward."""
    model = student.model

    def states(rows):
        found = []
        for batch in batches(rows):
            ids = torch.tensor([rows[n] + [0] * (len(rows[batch[0]]) - len(rows[n])) for n in batch])
            with model.autocast():
                found.append(model.network.model(input_ids=ids.to(model.device), use_cache=False)[0].flatten(0, 1))
        return torch.cat(found)[: sum(len(one.student) for one in examples)]

    with student.as_teacher():
        model.logits(states([one.teacher for one in examples]))
    model.logits(states([one.student for one in examples])).sum().backward()


def speed(corpus: Path, scratch: Path) -> None:
    checkpoint, files = Checkpoint(SMOL), fetch_tokenizer(str(adapted(SMOL, 1000, corpus, scratch)))
    with initialized(checkpoint, files) as start, checkpoint.local() as paths:
        text = Text(corpus.read_text(encoding="utf-8").splitlines())
        training = prepare(checkpoint, paths, files, start.files, text, 256 * (args.steps + 1), False)
    whole = bare = 0.0
    for step in range(args.steps + 1):  # the first warms up
        examples, began = training.course.examples(training.course.steps[step]), time.process_time()
        bare_passes(training.objective.student, examples)
        middle = time.process_time()
        training._step()
        if step:
            bare, whole = bare + middle - began, whole + time.process_time() - middle
    figures = [f"{whole / args.steps:.2f} s", f"{bare / args.steps:.2f} s", f"{whole / bare:.2f}"]
    print_table(["A step, in CPU time", "Its bare passes", "Ratio"], [figures])


def predicted(config: dict, rows: int, size: int) -> dict[str, int]:
    """In bytes, with `size` for each weight and activation."""
    width, inner, layers = config["hidden_size"], config["intermediate_size"], config["num_hidden_layers"]
    keys = width * config["num_key_value_heads"] // config["num_attention_heads"]
    shapes = [(width, width)] * 2 + [(width, keys)] * 2 + [(width, inner)] * 3
    trained = layers * RANK * sum(map(sum, shapes)) + 2 * rows * width
    return {
        "Weights": size * (2 * config["vocab_size"] * width + layers * sum(a * b for a, b in shapes)),
        "Trained values, gradients and Adam": 16 * trained,
        "Directions that LoRA does not read": 4 * RECIPES["causal"].unread * layers * (6 * width + inner),
        "Activations": PASS_TOKENS * layers * (size * (8 * width + 3 * inner) + 4 * 2 * width),
        "Logits": 6 * 4 * 2**25,
    }


def one_step(base: str, tokenizer: str, corpus: str) -> None:
    """Prints the most bytes that torch held during a step of one whole pass, and the bytes of the weights."""
    from tokengraft.distill import course
    from tokengraft.model import running

    course._SMALLEST_STEP, running._LOGITS = PASS_TOKENS, 2**25  # as on a GPU
    course.own_text = lambda *_: [" ".join(english_lines(90)[n : n + 3]) for n in range(0, 90, 3)]
    checkpoint, files = Checkpoint(base), fetch_tokenizer(tokenizer)
    with initialized(checkpoint, files) as start, checkpoint.local() as paths:
        text = Text(Path(corpus).read_text(encoding="utf-8").splitlines())
        training = prepare(checkpoint, paths, files, start.files, text, PASS_TOKENS, False)
    model = training.objective.student.model
    held = sum(one.numel() * one.element_size() for one in model.network.parameters() if not one.requires_grad)
    trained = sum(4 * one.numel() for one in training.parameters)
    held += sum(4 * one.numel() for one in training.optimizer._unread.values())
    with torch.profiler.profile(profile_memory=True) as profile:
        training._step()
    changes = (event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]")
    now = peak = 0
    for event in sorted(changes, key=lambda event: event.start_ns()):
        now += event.nbytes()
        peak = max(peak, now)
    # Adam's moments are made at the end of the first step, and are there throughout a later one.
    print(json.dumps({"bytes": held + 3 * trained + peak, "size": model.dtype.itemsize}))


def memory(corpus: Path, scratch: Path) -> None:
    from importlib.metadata import distribution

    ranks = distribution("llama-models").locate_file("llama_models/llama3/tokenizer.model")
    config, base = LLAMA_8B | {"num_hidden_layers": args.layers}, scratch / "base"
    model = transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig(**config), dtype=torch.bfloat16)
    model.save_pretrained(base)
    del model
    (base / "tokenizer.model").write_bytes(ranks.read_bytes())
    tokenizer = adapted(base, 5000, corpus, scratch)
    found = json.loads(measured([sys.executable, __file__, "--one-step", base, tokenizer, corpus]).output)
    small, whole = predicted(config, 5000, found["size"]), predicted(LLAMA_8B, 5000, 2)
    rows = [[name, f"{whole[name] / 1e9:.2f}", f"{small[name] / 1e9:.2f}"] for name in whole]
    rows.append(["Sum", f"{sum(whole.values()) / 1e9:.2f}", f"{sum(small.values()) / 1e9:.2f}"])
    rows.append(["Measured", "", f"{found['bytes'] / 1e9:.2f}"])
    print_table(["GB", "Llama 3 8B, bfloat16", f"{args.layers} of its layers, {8 * found['size']} bits"], rows)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=["speed", "memory"], help="speed, memory or both")
parser.add_argument("--steps", type=int, default=8, help="to time (default: 8)")
parser.add_argument("--layers", type=int, default=2, help="of the random model (default: 2)")
parser.add_argument("--one-step", nargs=3, help=argparse.SUPPRESS)
args = parser.parse_args()
if args.one_step:
    one_step(*args.one_step)
    sys.exit()
for part in args.parts:
    with tempfile.TemporaryDirectory() as scratch, gzip.open(DATA / "corpora/ar.train.txt.gz") as lines:
        (corpus := Path(scratch, "arabic.txt")).write_bytes(b"".join(islice(lines, 4000)))
        {"speed": speed, "memory": memory}[part](corpus, Path(scratch))
