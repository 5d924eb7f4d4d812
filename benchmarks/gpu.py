"""What a step of distillation costs for a model of Llama 3 8B's shape, with random weights and 5,000 new rows.

It needs neither Prefect nor a network, but 35 GB in TMPDIR. Without a GPU, try `--layers 2 --width 512`.
"""

import argparse
import random
import resource
import tempfile
import time
from itertools import accumulate
from pathlib import Path

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, LlamaConfig

from tokengraft.distill.data import Text
from tokengraft.distill.distilling import Setup
from tokengraft.distill.training import Training
from tokengraft.model.checkpoint import Checkpoint
from tokengraft.model.generating import generate
from tokengraft.model.rows import initialized
from tokengraft.model.running import default_device

ROWS, BASE_PIECES = 5000, 450  # the base then needs about twice the tokens, as Llama 3 does for many scripts
PROMPT, ANSWER = 100, 64  # characters and tokens


def passages() -> list[str]:
    """Of made-up words, with Zipf's frequencies."""
    draw = random.Random(0)
    words = ["".join(draw.choices("aaeeiioubdghklmnprst", k=draw.randint(2, 9))) for _ in range(100_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    return [" ".join(draw.choices(words, cum_weights=weights, k=200)) for _ in range(4000)]


def tokenizer(texts: list[str], pieces: int) -> bytes:
    """A larger one starts with the merges of a smaller one."""
    made = ByteLevelBPETokenizer()
    made.train_from_iterator(texts, vocab_size=pieces, show_progress=False)
    return made.to_str().encode()


def write_base(folder: Path, texts: list[str]) -> None:
    heads = args.width // 128
    sizes = {"hidden_size": args.width, "intermediate_size": args.width * 7 // 2, "num_hidden_layers": args.layers}
    config = LlamaConfig(vocab_size=128_256, num_attention_heads=heads, num_key_value_heads=heads // 4, **sizes)
    config.max_position_embeddings = 8192
    with default_device():
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder, max_shard_size="2GB")
    (folder / "tokenizer.json").write_bytes(tokenizer(texts, BASE_PIECES))


def bare_passes(training: Training, step: int) -> None:
    """The teacher's forward pass and the student's forward and backward, each with logits at the student's places."""
    student, model = training.loss.student, training.loss.model
    examples = training.data.examples(training.data.steps[step])
    with student.as_teacher():
        theirs = model.states([one.teacher for one in examples]).last
    ours = model.states([one.student for one in examples]).last
    read = ours.detach().requires_grad_()
    for chunk in model.chunks(len(ours)):
        with student.old_rows(), torch.no_grad():
            model.logits(theirs[chunk])
        model.logits(read[chunk]).sum().backward()
    ours.backward(read.grad)


def seconds(work, *given) -> float:
    began = time.perf_counter()
    work(*given)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - began


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--layers", type=int, default=32)
parser.add_argument("--width", type=int, default=4096, help="a multiple of 512")
parser.add_argument("--steps", type=int, default=30, help="to time (default: 30)")
parser.add_argument("--answers", type=int, default=384, help="for the teacher to write (default: 384)")
parser.add_argument("--memory", type=float, metavar="GB", help="use no more of the GPU than this")
args = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    texts = passages()
    write_base(Path(scratch), texts)
    if args.memory:
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(args.memory * 1e9 / torch.cuda.mem_get_info()[1])
    checkpoint = Checkpoint(scratch)
    files = checkpoint.files | {"tokenizer.json": tokenizer(texts, BASE_PIECES + ROWS)}
    with initialized(checkpoint, files) as start, checkpoint.local() as paths:
        # A random model writes nothing worth waiting for.
        shares = {"chat_share": 0, "task_share": 0, "kept_share": 0, "tokens": 400 * ROWS}
        training = Setup(checkpoint, paths, files, start.files, Text(texts), **shares).training()
steps = training.data.steps
longest = max(range(len(steps)), key=lambda step: max(len(one.ids) for one in steps[step]))
steps.insert(0, steps[longest])  # it warms up, and sets the peak
seconds(bare_passes, training, 0), seconds(training._step)
timed = range(1, args.steps + 1)
# Steps come first, as a kernel may be built for each new shape.
whole, bare = sum(seconds(training._step) for _ in timed), sum(seconds(bare_passes, training, n) for n in timed)
examples = [one for n in timed for one in training.data.examples(steps[n])]
tokens, taught = sum(len(one.student) for one in examples), sum(len(one.teacher) for one in examples)
with training.loss.student.as_teacher():
    writing = seconds(generate, training.loss.model, [one[:PROMPT] for one in texts[: args.answers]], ANSWER)
on_gpu = torch.cuda.is_available()
peak = torch.cuda.max_memory_allocated() if on_gpu else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}: {tokens / whole:,.0f} of the student's tokens a second")
print(f"A step takes {whole / bare:.2f} times its bare passes. The teacher reads {taught / tokens:.1f} times as much")
print(f"The teacher writes {args.answers * ANSWER / writing:,.0f} tokens a second")
print(f"Peak memory: {peak / 1e9:.1f} GB, with an example of {max(len(one.ids) for one in steps[0]):,} tokens")
