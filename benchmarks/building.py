"""The time of `tokenizer build` against the bare library's, on the same text.

A build is the whole flow with an empty cache, from reading the corpus to the written report. Only starting Prefect and
importing are left out. The library trains on the same plain file, with the same blocks, and saves its model.

The usual text is the 32 MB of Arabic, or for xlnet, whose trainer is far slower, its first 2 MB. A larger one repeats
it, with the letters of every fifth line shifted in each copy, so that distinct words grow as they do in real text.
"""

import argparse
import gzip
import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median

from measuring import DATA, print_table
from sentencepiece import SentencePieceTrainer
from tokenizers import pre_tokenizers, trainers

from tokengraft import cli
from tokengraft.scratch import BUILT_IN
from tokengraft.scratch.recipe_file import load_recipe

LETTERS = "ابتثجحخدذرزسشصضطظعغفقكلمنهوي"
TRAINERS = {
    "bert": (trainers.WordPieceTrainer, {}),
    "gpt2": (trainers.BpeTrainer, {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}),
    "xlnet": (trainers.UnigramTrainer, {"unk_token": "<unk>"}),
    # Without a limit the alphabet alone overflows the size, and nothing is merged.
    "char-bpe": (trainers.BpeTrainer, {"end_of_word_suffix": "</w>", "limit_alphabet": 105}),
}


def write_corpus(path: Path, megabytes: float, scale: int) -> Path:
    with gzip.open(DATA / "corpora/ar.train.txt.gz") as file:
        lines = [line.decode() for line in file.readlines(int(megabytes * 1e6))]
    with path.open("w", encoding="utf-8") as file:
        for copy in range(scale):
            shift = str.maketrans(LETTERS, LETTERS[copy:] + LETTERS[:copy])
            file.writelines(line if i % 5 else line.translate(shift) for i, line in enumerate(lines))
    return path


def bare(name: str, corpus: Path, folder: Path) -> None:
    recipe = load_recipe(name)
    if recipe.is_sentencepiece:
        options = recipe.trainer | recipe.model.options | {"hard_vocab_limit": False, "max_sentence_length": 2**16}
        SentencePieceTrainer.train(input=corpus, model_prefix=folder / "bare", minloglevel=2, **options)
        return
    tokenizer, (trainer, options) = recipe.untrained(), TRAINERS[name]
    options = options | {"vocab_size": recipe.vocab_size, "special_tokens": recipe.specials, "show_progress": False}
    tokenizer.train([str(corpus)], trainer(**options))
    tokenizer.save(str(folder / "bare.json"))


def build(name: str, corpus: Path, folder: Path) -> None:
    argv = [
        "build",
        "--recipe",
        name,
        "--training-data",
        corpus,
        "--output",
        folder / "out",
        "--store",
        folder / "store",
    ]
    with redirect_stdout(io.StringIO()):
        if cli.main(list(map(str, argv))):
            raise SystemExit(1)


def timed(work, name: str, corpus: Path) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        work(name, corpus, Path(scratch))
        return time.perf_counter() - started


def rows(args: argparse.Namespace, path: Path) -> Iterator[list[str]]:
    for scale in args.scale:
        for name in args.recipe:
            corpus = write_corpus(path, args.megabytes / (16 if name == "xlnet" else 1), scale)
            turns = [[timed(work, name, corpus) for work in (bare, build)] for _ in range(args.repeat)]
            theirs, ours = map(median, zip(*turns, strict=True))
            size = f"{scale}x, {corpus.stat().st_size / 1e6:.0f} MB"
            yield [name, size, f"{theirs:.1f} s", f"{ours:.1f} s", f"{ours / theirs:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, nargs="+", default=[1], help="`--scale 1 10` takes about 20 minutes")
    parser.add_argument("--recipe", nargs="+", choices=BUILT_IN, default=BUILT_IN)
    parser.add_argument("--megabytes", type=float, default=32, help="the usual size")
    parser.add_argument("--repeat", type=int, default=3, help="the two take turns, and the medians are compared")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "corpus.txt")
        timed(build, "char-bpe", write_corpus(path, 0.01, 1))  # this starts Prefect
        print_table(["recipe", "text", "bare library", "build", "ratio"], rows(args, path))


if __name__ == "__main__":
    main()
