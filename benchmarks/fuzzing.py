"""Feed damaged files to one of our parsers, with atheris. Anything but a result or a TokengraftError is a finding.

    pip install atheris
    python benchmarks/fuzzing.py tekken FOLDER -max_total_time=120

FOLDER gets the inputs worth keeping, and one input for each kind of finding. Further options are libFuzzer's, which
stops at a crash, at an input that takes 10 seconds, or at 2 GB of memory.
"""

import base64
import io
import json
import random
import sys
import traceback
from pathlib import Path

import atheris
import numpy as np
import pyarrow as pa
import sentencepiece

with atheris.instrument_imports(include=["tokengraft"]):
    from tokengraft.corpus.count.counting import as_words
    from tokengraft.corpus.count.filtering import filter_words
    from tokengraft.corpus.countfile import is_saved_counts, read_counts
    from tokengraft.corpus.read.files import DataFile
    from tokengraft.corpus.read.readers import read_blocks
    from tokengraft.errors import TokengraftError
    from tokengraft.model import safetensors
    from tokengraft.settings.corpus import CountOptions
    from tokengraft.tokenizer import Tokenizer
    from tokengraft.vocab.export.bare import with_tokenizer_json
    from tokengraft.vocab.formats import lone_name
    from tokengraft.vocab.load import load

ROOT = Path(__file__).parent.parent
TEXT = "the cat, 123 مرحبا 中\n"
PATTERN = r" ?\p{L}+|\p{N}|\s+|."
PIECES = [bytes([byte]) for byte in range(256)] + [b"th", b"the", b" c", b"at", b" cat"]
ODD_VALUES = [None, True, -1, 0, 1, 1.5, 2**31, 10**12, 10**30, float("inf"), "", "a", "\ud800", "(", [], [0], {}]


def use_tokenizer(files):
    vocabulary = load(files).vocabulary
    vocabulary.encode([TEXT]), vocabulary.habits, vocabulary.texts, vocabulary.scores
    tokenizer = Tokenizer(with_tokenizer_json(files))
    tokenizer.decode(tokenizer.encode(TEXT))
    for name, format in load(files).ranked.items():
        format.write(files[name], load(files).document)


def ranks(content):
    use_tokenizer({"base.tiktoken": content, "tokenizer_config.json": json.dumps({"pat_str": PATTERN}).encode()})


def ranks_seeds():
    yield b"".join(b"%s %d\n" % (base64.b64encode(piece), rank) for rank, piece in enumerate(PIECES))


def tekken(content):
    use_tokenizer({"tekken.json": content})


def tekken_seeds():
    vocab = [{"rank": rank, "token_bytes": base64.b64encode(piece).decode()} for rank, piece in enumerate(PIECES)]
    config = {"pattern": PATTERN, "default_vocab_size": len(vocab) + 24, "default_num_special_tokens": 24}
    special = [{"rank": rank, "token_str": text} for rank, text in enumerate(["<unk>", "<s>", "</s>"])]
    yield json.dumps({"config": config, "vocab": vocab}).encode()
    yield json.dumps({"config": config, "special_tokens": special, "vocab": vocab}).encode()


def model(content):
    use_tokenizer({lone_name("base.model", content): content})


def model_seeds():
    (rules := FOLDER / "rules.tsv").write_text("41\t61\nFB01\t66 69\n")
    for options in (
        {"model_type": "bpe", "normalization_rule_name": "identity", "user_defined_symbols": ["<sep>"]},
        {"model_type": "unigram", "normalization_rule_tsv": str(rules), "control_symbols": ["<cls>"]},
    ):
        lines, file = iter(["the cat sat on the mat", "that is the hat"]), io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines, model_writer=file, vocab_size=24, hard_vocab_limit=False, **options
        )
        yield file.getvalue()


def header(content):
    """The input is the header alone, or its length would nearly always be wrong."""
    (path := FOLDER / "model.safetensors").write_bytes(len(content).to_bytes(8, "little") + content + bytes(64))
    with path.open("rb") as file:
        tensors = safetensors.read_tensors(file, path.name)
    tables = [one for one in tensors if one.dtype in safetensors.FLOAT_TYPES and one.rows and one.size]
    edits = {}
    for table in tables:
        safetensors.mean_row(path, table, table.rows)
        edits[table.name] = safetensors.Rows(np.array([table.rows]), safetensors.read_rows(path, table, np.array([0])))
    safetensors.rewrite(path, FOLDER / "copy.safetensors", edits, lambda _: None)


def header_seeds():
    entries = {
        "__metadata__": {"format": "pt"},
        "embed": {"dtype": "BF16", "shape": [4, 4], "data_offsets": [0, 32]},
        "bias": {"dtype": "F32", "shape": [1, 4], "data_offsets": [32, 48]},
        "empty": {"dtype": "F16", "shape": [0, 2], "data_offsets": [48, 48]},
        "ids": {"dtype": "I64", "shape": [2], "data_offsets": [48, 64]},
    }
    yield json.dumps(entries).encode()


def counts(content):
    is_saved_counts(io.BytesIO(content))
    words = [as_words(batch) for batch, *_ in read_counts(io.BytesIO(content), "words.counts")]
    if any(words):
        filter_words(iter(words), iter(words), CountOptions())


def counts_seeds():
    for path in sorted(ROOT.glob("tests/data/format*/words.counts")):
        table = pa.ipc.open_file(path).read_all().slice(0, 8)
        for codec in (None, "zstd", "lz4"):
            file = io.BytesIO()
            with pa.ipc.new_file(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
                writer.write_table(table)
            yield file.getvalue()


def csv(content):
    """The first byte chooses the options."""
    choice, content = (content or b"\0")[0], content[1:]
    form, column = "tsv" if choice & 1 else "csv", "note" if choice & 2 else None
    file = DataFile(f"a.{form}", len(content), "", form, text_column=column, terms=bool(choice & 4))
    list(read_blocks(file, io.BytesIO(content)))


def csv_seeds():
    tables = ['A title\n\nid,text,note\n1,"a, ""b""\nc",d\n2,e f,\n', "sep=;\r\ntext;note\r\nx;1\r\n", "a\nb c\n# d\n"]
    for choice in range(8):
        for table in tables:
            yield bytes([choice]) + (table.replace(",", "\t") if choice & 1 else table).encode()


def with_odd_value(content, size, seed):
    """Half of the changes to JSON keep it JSON, so that they get past its parser."""
    chance = random.Random(seed)
    try:
        place = document = json.loads(content)
        key = chance.choice(list(place) if isinstance(place, dict) else range(len(place)))
        while place[key] and isinstance(place[key], dict | list) and chance.random() < 0.85:
            place = place[key]
            key = chance.choice(list(place) if isinstance(place, dict) else range(len(place)))
        place[key] = chance.choice(ODD_VALUES)
    except (ValueError, TypeError, IndexError, RecursionError):
        return atheris.Mutate(content, size)
    return json.dumps(document).encode() if seed % 2 else atheris.Mutate(content, size)


def attempt(content):
    try:
        PARSE(content)
    except TokengraftError:
        pass
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in a library's Rust is no Exception
        where = [frame for frame in traceback.extract_tb(error.__traceback__) if str(ROOT) in frame.filename][-1]
        finding = FOLDER / f"finding-{type(error).__name__}-{Path(where.filename).stem}-{where.lineno}"
        if not finding.exists():
            finding.write_bytes(content)
            print(f"{finding.name}: {error!s:.200}", flush=True)


TARGETS = {
    "ranks": (ranks, ranks_seeds),
    "tekken": (tekken, tekken_seeds),
    "model": (model, model_seeds),
    "safetensors": (header, header_seeds),
    "counts": (counts, counts_seeds),
    "csv": (csv, csv_seeds),
}

if __name__ == "__main__":
    target, FOLDER = sys.argv[1], Path(sys.argv[2])
    PARSE, seeds = TARGETS[target]
    (FOLDER / "inputs").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (FOLDER / f"inputs/seed-{number}").write_bytes(seed)
    options = ["-timeout=10", "-rss_limit_mb=2000", "-max_len=20000", f"-artifact_prefix={FOLDER}/", *sys.argv[3:]]
    mutator = {"custom_mutator": with_odd_value} if target in ("tekken", "safetensors") else {}
    atheris.Setup([sys.argv[0], str(FOLDER / "inputs"), *options], attempt, **mutator)
    atheris.Fuzz()
