"""Characters a second in llama.cpp, for a distilled model and its base on the same text.

python benchmarks/llama_cpp_speed.py ar=FOLDER fi=FOLDER    # distilled models

It needs llama-completion and convert_hf_to_gguf.py on PATH. The two models take turns, passage by passage.
"""

import argparse
import gzip
import json
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import median

import numpy as np
import tool_calls
from measuring import DATA, TOKENIZER, measured, print_table

from tokengraft.vocab.load import LoadedTokenizer, load
from tokengraft.vocab.source import fetch_tokenizer
from tokengraft.vocab.tokenizer_json import piece_bytes

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
LANGUAGES = {"ar": "Arabic", "fi": "Finnish", "de": "German", "en": "English", "medical": "Medical", "py": "Python"}
LANGUAGES["calls"] = "Tool calls"  # with the model that tool_calls.py leaves
READ, WRITTEN = 600, 200  # characters of each passage


def converted(folder: str) -> tuple[Path, LoadedTokenizer]:
    gguf = scratch / f"{Path(folder).name}.gguf"
    measured([*TOKENIZER, "gguf", folder, "--output", gguf, "--model", "--outtype", "q8_0"])
    return gguf, load(fetch_tokenizer(folder))


def passages(language: str) -> Iterator[tuple[str, str]]:
    """A text to read, and the one that follows it."""
    if language == "calls":
        yield from ((prompt, json.dumps(call)) for prompt, call in tool_calls.prompts(args.passages))
        return
    if language == "medical":
        pairs = gzip.decompress((DATA / "corpora/tasks/medical.pairs.jsonl.gz").read_bytes()).splitlines()
        lines = [json.loads(pair)["answer"] for pair in pairs]
    elif language == "py":
        lines = Path(np.__file__).with_name("ma").joinpath("extras.py").read_text("utf-8").splitlines()
    else:
        lines = (DATA / f"corpora/parallel/{language}.txt").read_text().splitlines()
    for start in range(0, len(lines), len(lines) // args.passages + 1):
        text = ("\n" if language == "py" else " ").join(lines[start : start + 80])
        cut = text.index(" ", READ)
        yield text[:cut], text[cut : text.index(" ", cut + WRITTEN)]


def spans(tokens: LoadedTokenizer, ids: list[int], start: int = 0) -> set[tuple[int, int]]:
    return set(pairwise(accumulate((len(piece_bytes(tokens.pieces[i])) for i in ids), initial=start)))


def own_split(tokens: LoadedTokenizer, ids: list[int], text: str) -> int:
    """How many of the ids lie where the tokenizer itself would cut their text. A stray byte never does."""
    own = set()
    for valid in re.finditer("[^\udc80-\udcff]+", text):
        own |= spans(tokens, tokens.encode([valid[0]])[0], len(text[: valid.start()].encode(errors="surrogateescape")))
    return len(own & spans(tokens, ids))


def run(gguf: Path, tokens: LoadedTokenizer, read: str, following: str, seed: int) -> Counter:
    """The model reads one text, and then takes as many steps as it would need to write the next."""
    prompt, steps = tokens.encode([read])[0], len(tokens.encode([following])[0])
    session = scratch / "session"
    session.unlink(missing_ok=True)
    argv = ["llama-completion", "-m", gguf, "-p", read, "-n", steps + 1, "-c", 1024, "-t", args.threads, "-s", seed]
    argv += ["--temp", 0.8, "--ignore-eos", "-no-cnv", "--no-escape", "--prompt-cache", session, "--prompt-cache-all"]
    log = subprocess.run(list(map(str, argv)), capture_output=True, check=True).stderr.decode(errors="replace")
    (reading, count), (writing, runs) = re.findall(r"eval time = +([\d.]+) ms / +(\d+)", log)
    # After its magic number and version, a session file has the number of its tokens, and then those.
    saved = np.frombuffer(session.read_bytes(), "<i4", 3 + len(prompt) + steps)[3:].tolist()
    assert saved[: len(prompt)] == prompt and int(count) + int(runs) == len(prompt) + steps
    ids = saved[len(prompt) :]
    text = b"".join(piece_bytes(tokens.pieces[i]) for i in ids).decode(errors="surrogateescape")
    if seed < 2:
        print(f"{read[-30:]}|{text!r}")
    return Counter(
        prompt=len(prompt),
        read=len(read),
        following=len(following),
        generated=len(text),
        reading=float(reading) / int(count) / 1000,  # seconds a token, as is the next
        writing=float(writing) / int(runs) / 1000,
        own=own_split(tokens, ids, text),
        steps=steps,
        broken=bool(re.search("[\udc80-\udcff][^\udc80-\udcff]", text)),
    )


def total(runs: Sequence[Counter]) -> Counter:
    """The seconds go by the median run, since a shared machine stalls now and then."""
    found = sum(runs, Counter())
    found["tokens"] = found["prompt"] + found["steps"]
    for seconds, tokens in ("reading", "prompt"), ("writing", "steps"):
        found[seconds] = median(one[seconds] for one in runs) * found[tokens]
    return found


def row(name: str, base: Counter, result: Counter) -> list[str]:
    cells = [name, f"{base['tokens'] / result['tokens']:.2f} ×"]
    for characters, seconds in ("read", "reading"), ("following", "writing"), ("generated", "writing"):
        before, after = (one[characters] / one[seconds] for one in (base, result))
        cells.append(f"{before:,.0f} -> {after:,.0f} ({after / before:.2f} ×)")
    own = " / ".join(f"{one['own'] / one['steps']:.1%}" for one in (base, result))
    return [*cells, own, f"{base['broken']} / {result['broken']}"]


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("models", nargs="+", metavar="LANGUAGE=FOLDER")
parser.add_argument("--passages", type=int, default=10)
parser.add_argument("--threads", type=int, default=1)
args = parser.parse_args()
rows = []
with tempfile.TemporaryDirectory() as temporary:
    scratch = Path(temporary)
    original = converted(BASE)
    for target, _, distilled in (given.partition("=") for given in args.models):
        adapted = converted(str(Path(distilled).absolute()))
        for code in target, "en":
            runs = [[run(*one, *texts, n) for one in (original, adapted)] for n, texts in enumerate(passages(code))]
            totals = map(total, zip(*runs, strict=True))
            rows.append(row(LANGUAGES[code] if code == target else f"English, {LANGUAGES[target]} model", *totals))
print_table(
    ["Text", "Fewer tokens", "Reading", "Writing that text", "Writing freely", "Own split", "Stray bytes"], rows
)
