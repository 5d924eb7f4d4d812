"""Small byte-level bases with the real pieces and patterns, and the makers' libraries to judge results with."""

import argparse
import base64
import json
from pathlib import Path

from grafting import lines_of
from real_bases import LLAMA3_PATTERN, QWEN_PATTERN, QWEN_SPECIALS, converted, first_ranks
from support import module
from tokenizers import Tokenizer

SIZE = 6000
SPECIALS = ["<|begin_of_text|>", "<|end_of_text|>", *(f"<|reserved_special_token_{n}|>" for n in range(20))]


def small_llama3(ranks, folder):
    """As Meta ships it, with the rank file in original/."""
    (folder / "original").mkdir(parents=True)
    return converted(folder, first_ranks(ranks, folder / "original/tokenizer.model", SIZE), LLAMA3_PATTERN, SPECIALS)


def small_qwen(ranks, folder, size=SIZE):
    folder.mkdir(exist_ok=True)
    return converted(folder, first_ranks(ranks, folder / "qwen.tiktoken", size), QWEN_PATTERN, QWEN_SPECIALS, qwen=True)


def small_tekken(source, path):
    tekken = json.loads(source.read_bytes())
    tekken["vocab"] = tekken["vocab"][: SIZE + 500]
    tekken["config"] |= {"default_vocab_size": SIZE + 1000, "num_vocab_tokens": SIZE + 500}
    path.write_text(json.dumps(tekken))
    return path


def real_text(shared, limit=None):
    paths = [
        *shared.glob("corpora/*.test.txt"),
        *shared.glob("corpora/small/*.test.txt"),
        *shared.glob("corpora/keep/*"),
    ]
    code = Path(argparse.__file__).read_text(encoding="utf-8")
    return [line for path in sorted(paths) for line in lines_of(path, limit)] + [code[:20_000]]


def json_ids(folder, lines):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return [one.ids for one in tokenizer.encode_batch_fast(lines, add_special_tokens=False)]


def pattern_in(folder):
    return json.loads((folder / "tokenizer.json").read_bytes())["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"]


def tiktoken_ids(path, pattern, lines):
    ranks = {base64.b64decode(piece): int(rank) for piece, rank in map(bytes.split, path.read_bytes().splitlines())}
    encoding = module("tiktoken").Encoding("test", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return list(map(encoding.encode_ordinary, lines))


def mistral_ids(path, lines):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    tokenizer = Tekkenizer.from_file(path)
    return [tokenizer.encode(line, bos=False, eos=False) for line in lines]


def new_ids(folder):
    return {
        int(line.split(",")[0]) for line in (folder / "replaced_ids.csv").read_text().splitlines() if line[:1].isdigit()
    }


def notes(folder):
    return " ".join(json.loads((folder / "report.json").read_bytes())["notes"])
