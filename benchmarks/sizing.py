"""What more pieces save and what they cost the model, beside the size that `auto` chooses.

python benchmarks/sizing.py [SIZE ...]

Multilingual MiniLM is adapted on 2.8 MB of Finnish, and gets untrained rows as from `--weights`.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

import numpy as np
from measuring import DATA, print_table
from sentence_transformers import SentenceTransformer

from tokengraft import TokenizerManager

MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CORPUS_BYTES = 2_800_000
FINNISH, ENGLISH = ((DATA / f"corpora/parallel/{code}.txt").read_text().splitlines()[:1000] for code in ("fi", "en"))


def vectors(model: SentenceTransformer, lines: list[str]) -> np.ndarray:
    return model.encode(lines, normalize_embeddings=True)


def tokens(model: SentenceTransformer, lines: list[str]) -> list[list[str]]:
    return list(map(model.tokenizer.tokenize, lines))


def figures(model: SentenceTransformer) -> list[str]:
    finnish, english = base_finnish, base_english.copy()
    if model is not base:
        finnish = vectors(model, FINNISH)
        changed = [n for n, line in enumerate(tokens(model, ENGLISH)) if line != base_english_tokens[n]]
        if changed:
            english[changed] = vectors(model, [ENGLISH[n] for n in changed])
    nearest = (finnish @ english.T).argmax(1)
    retrieval = np.mean([ENGLISH[found] == source for found, source in zip(nearest, ENGLISH, strict=True)])
    fertility = sum(map(len, tokens(model, FINNISH))) / len(" ".join(FINNISH).split())
    cosines = (finnish * base_finnish).sum(1).mean(), (english * base_english).sum(1).mean()
    return [f"{fertility:.3f}", f"{retrieval:.1%}", *(f"{cosine:.3f}" for cosine in cosines)]


def row(size: int | None) -> list[str]:
    with tempfile.TemporaryDirectory() as output:
        manager = TokenizerManager(MINILM, corpus, size, ["auto"], output)
        manager.train()
        pieces = manager.merge()["pieces"]
        manager.weights(measure_model=False)
        name = f"{pieces['new']:,}" if size else f"{pieces['new']:,}, chosen by `auto`"
        return [name, f"{pieces['rare'] / pieces['new']:.0%}", *figures(SentenceTransformer(output))]


def rows(sizes: list[int]):
    yield ["The base", "", *figures(base)]
    yield from map(row, [None, *sizes])


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("sizes", nargs="*", type=int, default=[500, 1000, 6000, 20_000, 120_000])
args = parser.parse_args()
base = SentenceTransformer(MINILM)
base_finnish, base_english, base_english_tokens = vectors(base, FINNISH), vectors(base, ENGLISH), tokens(base, ENGLISH)
with tempfile.TemporaryDirectory() as scratch:
    corpus, text = Path(scratch) / "finnish.txt", gzip.decompress((DATA / "corpora/fi.train.txt.gz").read_bytes())
    corpus.write_bytes(text[: text.rindex(b"\n", 0, CORPUS_BYTES)])
    header = ["New pieces", "Seen under 10 times", "Fertility", "Retrieval", "Cosine", "Cosine on English"]
    print_table(header, rows(args.sizes))
