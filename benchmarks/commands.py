"""Each command that needs no server and runs no model, on a small and a large input that no other benchmark pairs.

The yardstick is the tokenizers library encoding the same corpus with the result, as a whole process.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from inputs import corpus, location
from measuring import TOKENIZER, measured, print_table

CASES = [("SmolLM2", "Khmer", 500), ("Tekken", "Thai", 8000)]
ENCODING = """import sys, tokenizers
tokenizers.Tokenizer.from_file(sys.argv[1]).encode_batch_fast(open(sys.argv[2]).read().splitlines())
"""


def commands(base: str, text: Path, count: int, folder: Path) -> dict[str, list[object]]:
    """In an order in which each finds what it reads."""
    out, store, ids = folder / "out", folder / "store", folder / "ids.txt"
    data, goal, cache = ["--training-data", text], ["--original", base, "--grow", count], ["--store", store]
    (settings := folder / "settings.toml").write_text(
        f"[retrain.one]\noriginal = '{base}'\ntraining_data = '{text}'\ngrow = {count}\n"
        f"output = './history'\nstore = '{folder / 'own store'}'\n"
    )
    given = {
        "analyze": [base],
        "count": [*data, "--output", folder / "saved.counts"],
        "train": [*goal, *data, "--output-prefix", folder / "learnt"],
        "merge": [*goal, "--new", folder / "learnt.json", "--output", folder / "merged"],
        "pipeline": [*goal, *data, "--output", out, *cache],
        "evaluate": ["--tokenizer", out, "--test-text", text],
        "verify": [out, "--original", base],
        "gguf": [out, "--output", folder / "vocabulary.gguf"],
        "trim": ["--original", out, "--keep-text", text, "--output", folder / "trimmed", *cache],
        "build": ["--recipe", "gpt2", *data, "--vocab-size", count, "--output", folder / "built", *cache],
        "retrain": [settings],
        "versions": [folder / "history"],
        "explain": [out, "One short line."],
        "store": cache,
    }
    piped = {"encode": (text, ids), "decode": (ids, folder / "text.txt")}
    return (
        {name: [*TOKENIZER, name, *arguments] for name, arguments in given.items()}
        | {
            name: ["sh", "-c", 'from=$1 to=$2; shift 2; "$@" < "$from" > "$to"', "-", *files, *TOKENIZER, name, out]
            for name, files in piped.items()
        }
        | {"yardstick": [sys.executable, "-c", ENCODING, out / "tokenizer.json", text]}
    )


argparse.ArgumentParser(description=__doc__).parse_args()
columns = []
for base, language, count in CASES:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        listed = commands(location(base), corpus(language, folder)[0], count, folder)
        costs = {name: measured(command) for name, command in listed.items()}
    plain = costs["yardstick"].seconds
    columns.append(
        [f"{one.seconds:.1f} s, {one.seconds / plain:.1f} ×, {one.peak_mb:,.0f} MB" for one in costs.values()]
    )
print_table(["Command", *(f"{base}, {language}" for base, language, _ in CASES)], zip(costs, *columns, strict=True))
