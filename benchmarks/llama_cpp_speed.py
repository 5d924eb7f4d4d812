"""Characters a second in llama.cpp, for a distilled model and its base on the same news.

python benchmarks/llama_cpp_speed.py ar=FOLDER fi=FOLDER    # folders that distilling.py wrote

It needs llama-server and convert_hf_to_gguf.py on PATH. The two models take turns, passage by passage.
"""

import argparse
import socket
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate, pairwise
from pathlib import Path

import httpx
from measuring import DATA, TOKENIZER, measured, print_table

from tokengraft.vocab.load import LoadedTokenizer, load
from tokengraft.vocab.source import fetch_tokenizer
from tokengraft.vocab.tokenizer_json import piece_bytes

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
LANGUAGES = {"ar": "Arabic", "fi": "Finnish", "en": "English"}
READ, WRITTEN = 300, 200  # characters of each passage


@contextmanager
def served(folder: str) -> Iterator[tuple[httpx.Client, LoadedTokenizer]]:
    with tempfile.TemporaryDirectory() as scratch:
        measured([*TOKENIZER, "gguf", folder, "--output", f"{scratch}/m.gguf", "--model", "--outtype", "q8_0"])
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        argv = ["llama-server", "-m", f"{scratch}/m.gguf", "--host", "127.0.0.1", "--port", port, "--offline"]
        argv += ["-c", "1024", "-np", "1", "-t", str(args.threads), "--cache-ram", "0"]
        process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client:
                while process.poll() is None:
                    with suppress(httpx.HTTPError):
                        client.get("/health").raise_for_status()
                        break
                    time.sleep(0.2)
                yield client, load(fetch_tokenizer(folder))
        finally:
            process.terminate()
            process.wait()


def passages(language: str) -> Iterator[tuple[str, str]]:
    """A text to read, and the one that follows it."""
    lines = (DATA / f"corpora/parallel/{language}.txt").read_text().splitlines()
    for start in range(0, len(lines), len(lines) // args.passages + 1):
        text = " ".join(lines[start : start + 20])
        cut = text.index(" ", READ)
        yield text[:cut], text[cut : text.index(" ", cut + WRITTEN)]


def spans(tokens: LoadedTokenizer, ids: list[int]) -> list[tuple[int, int]]:
    return list(pairwise(accumulate((len(piece_bytes(tokens.pieces[i])) for i in ids), initial=0)))


def run(client: httpx.Client, tokens: LoadedTokenizer, read: str, following: str, seed: int) -> Counter:
    """The model reads one text, and then takes as many steps as it would need to write the next."""
    prompt, steps = tokens.encode([read])[0], len(tokens.encode([following])[0])
    sampling = {"seed": seed, "temperature": 0.8, "ignore_eos": True, "return_tokens": True, "cache_prompt": False}
    answer = client.post("/completion", json={"prompt": read, "n_predict": steps, **sampling}).raise_for_status().json()
    timings, ids = answer["timings"], answer["tokens"]
    assert (timings["prompt_n"], len(ids)) == (len(prompt), steps)
    text = tokens.tokenizer.decode(ids, skip_special_tokens=False)
    own = 0 if "\ufffd" in text else len({*spans(tokens, ids)} & {*spans(tokens, tokens.encode([text])[0])})
    if seed == 0:
        print(f"{read[-30:]}|{text!r}")
    return Counter(
        tokens=len(prompt) + steps,
        read=len(read),
        following=len(following),
        generated=len(text),
        reading=timings["prompt_ms"] / 1000,
        writing=timings["predicted_ms"] / 1000,
        own=own,
        steps=steps,
    )


def row(name: str, base: Counter, result: Counter) -> list[str]:
    cells = [name, f"{base['tokens'] / result['tokens']:.2f} ×"]
    for characters, seconds in ("read", "reading"), ("following", "writing"), ("generated", "writing"):
        before, after = (one[characters] / one[seconds] for one in (base, result))
        cells.append(f"{before:,.0f} -> {after:,.0f} ({after / before:.2f} ×)")
    return [*cells, " / ".join(f"{one['own'] / one['steps']:.1%}" for one in (base, result))]


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("models", nargs="+", metavar="LANGUAGE=FOLDER")
parser.add_argument("--passages", type=int, default=20)
parser.add_argument("--threads", type=int, default=1)
args = parser.parse_args()
rows = []
with served(BASE) as original:
    for target, _, distilled in (given.partition("=") for given in args.models):
        with served(str(Path(distilled).absolute())) as adapted:
            for code in target, "en":
                totals = Counter(), Counter()
                for number, texts in enumerate(passages(code)):
                    for total, model in zip(totals, (original, adapted), strict=True):
                        total.update(run(*model, *texts, number))
                rows.append(row(LANGUAGES[code] if code == target else f"English, {LANGUAGES[target]} model", *totals))
print_table(
    ["Text", "Fewer tokens", "Reading", "Writing that text", "Writing freely", "Own split, base / result"], rows
)
