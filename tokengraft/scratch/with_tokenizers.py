"""Training with the tokenizers library, in a process of its own: its merge loop cannot be interrupted.

The library numbers `##x` and `x</w>` in the order of a hash table, and breaks ties between merges by those numbers.
Finding these symbols first, and handing them over in order, makes WordPiece and word-end BPE repeatable.
"""

import json
import subprocess
import sys
import tempfile
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, trainers

from tokengraft.corpus.threads import cores
from tokengraft.errors import TokengraftError
from tokengraft.progress import working
from tokengraft.scratch.recipe import Options, Recipe
from tokengraft.scratch.text import Feed, TrainingText, make_feed
from tokengraft.vocab.tokenizer_json import Document, backend

AIMED_COVERAGE = 0.9995  # SentencePiece's default. The ids that a rarer character would take are left for merges.
LEAST_COVERAGE = 0.95
_CODES = 0x110000
_CLASSES = "ZLMNPSC"  # Unicode's major categories
# On Linux the child also ends with its parent. It leaves without freeing its tables, which is slow.
_CHILD = r"""
import ctypes, json, os, signal, sys, tokenizers
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)
tokenizer = tokenizers.Tokenizer.from_file("tokenizer.json")
trainer = getattr(tokenizers.trainers, sys.argv[1])(show_progress=False, **json.load(open("options.json")))
os.environ.setdefault("TOKENIZERS_PARALLELISM", "true")
def lines():
    yield from (line[:-1] for line in open(0, encoding="utf-8", newline="\n"))
    # On few cores, handing each merge to threads costs more than it saves.
    if sys.argv[1] != "UnigramTrainer" and int(sys.argv[2]) <= 4:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
tokenizer.train_from_iterator(lines(), trainer)
tokenizer.save("tokenizer.json", pretty=False)
os._exit(0)
"""


def too_small(size: int, needed: int) -> TokengraftError:
    return TokengraftError(
        f"A vocabulary size of {size:,} is too small: the alphabet and the special tokens alone need {needed:,} ids. "
        f"Raise --vocab-size to at least {needed:,}."
    )


def initial_alphabet(recipe: Recipe) -> list[str]:
    every_byte = pre_tokenizers.ByteLevel.alphabet() if recipe.is_byte_level else []
    return sorted({*every_byte, *recipe.trainer.get("initial_alphabet", [])})


def character_of(symbol: str, marks: Options) -> str:
    """A token without the affixes in `marks`."""
    stem = symbol.removesuffix(marks.get("end_of_word_suffix", "")) or symbol
    return stem.removeprefix(marks.get("continuing_subword_prefix", "")) or stem


def _around(text: str, position: int, gap: str) -> str:
    """From the gap before a position to the gap after it, within its line. The text starts and ends with a newline."""
    start, end = text.rfind("\n", 0, position) + 1, text.find("\n", position)
    return text[start:position].rpartition(gap)[2] + text[position:end].partition(gap)[0]


def _scan(feed: Feed) -> tuple[list[str], dict[str, int]]:
    """A few words that show each character between each kind of neighbour that it has, and the characters' counts."""
    counts, classes, seen = np.zeros(_CODES, np.int64), np.zeros(_CODES, np.uint8), np.zeros(_CODES << 6, bool)
    examples: set[str] = set()
    for lines, weight in feed.batches("Finding the alphabet"):
        text = "\n".join(["", *lines, ""])
        codes = np.frombuffer(text.encode("utf-32-le"), np.int32)
        found = np.bincount(codes)
        for char in map(chr, np.flatnonzero((found > 0) & (counts[: len(found)] == 0))):
            classes[ord(char)] = 0 if char.isspace() else _CLASSES.index(unicodedata.category(char)[0])
        counts[: len(found)] += found * weight
        kinds = classes.take(codes)
        contexts = codes[1:-1] << 6 | (kinds[:-2] << 3 | kinds[2:])
        if len(fresh := np.flatnonzero(~seen.take(contexts))):
            new, first = np.unique(contexts[fresh], return_index=True)
            seen[new] = True
            examples.update(_around(text, position + 1, feed.gap) for position in fresh[first].tolist())
    return list(examples), {chr(code): int(counts[code]) for code in np.flatnonzero(counts) if chr(code) != "\n"}


@dataclass
class Alphabet:
    symbols: list[str]  # the characters, and their forms with affixes
    characters: Counter[str]  # as the model sees them, after normalizing
    coverage: float = 1.0


def find_alphabet(recipe: Recipe, feed: Feed) -> Alphabet:
    examples, counts = _scan(feed)
    normalizer, splitter = feed.tokenizer.normalizer, feed.tokenizer.pre_tokenizer
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    options = recipe.affixes | {"initial_alphabet": initial_alphabet(recipe)}
    tokenizer.train_from_iterator(examples, trainers.BpeTrainer(vocab_size=0, show_progress=False, **options))
    symbols = sorted(tokenizer.get_vocab())
    characters = Counter({symbol: 0 for symbol in symbols if len(symbol) == 1})
    for char, count in counts.items():
        normalized = normalizer.normalize_str(char) if normalizer else char
        for part in "".join(word for word, _ in splitter.pre_tokenize_str(normalized)) if splitter else normalized:
            if part in characters:
                characters[part] += count
    return Alphabet(symbols, characters)


def limit_alphabet(recipe: Recipe, alphabet: Alphabet) -> Alphabet:
    """The commonest characters, as far as `trainer.limit_alphabet` and `filter.fit_alphabet` ask."""
    required, marks, total = initial_alphabet(recipe), recipe.affixes, alphabet.characters.total() or 1
    ranked = list(dict.fromkeys([*required, *(char for char, _ in alphabet.characters.most_common())]))
    covered = np.cumsum([0, *(alphabet.characters[char] for char in ranked)]) / total

    def first(count: int) -> Alphabet:
        kept = Counter({char: alphabet.characters[char] for char in ranked[: max(count, len(required))]})
        symbols = [symbol for symbol in alphabet.symbols if character_of(symbol, marks) in kept]
        return Alphabet(symbols, kept, float(covered[len(kept)]))

    limited, room = first(recipe.trainer.get("limit_alphabet", len(ranked))), recipe.vocab_size - len(recipe.specials)
    if len(limited.symbols) <= room or not recipe.filter.get("fit_alphabet"):
        return limited
    forms = 2 ** len(marks)
    least, aimed = (int(np.searchsorted(covered, share)) for share in (LEAST_COVERAGE, AIMED_COVERAGE))
    if room < least * forms:
        raise too_small(recipe.vocab_size, len(recipe.specials) + min(least * forms, len(limited.symbols)))
    return first(min(aimed, room // forms, len(limited.characters)))


def _train(recipe: Recipe, feed: Feed, options: Options) -> Document:
    trainer = "BpeTrainer" if recipe.model.type == "BPE" else f"{recipe.model.type}Trainer"
    with tempfile.TemporaryDirectory(prefix="tokengraft-") as scratch, tempfile.TemporaryFile() as log:
        saved = Path(scratch, "tokenizer.json")
        feed.tokenizer.save(str(saved))
        Path(scratch, "options.json").write_text(json.dumps(options))
        argv = [sys.executable, "-c", _CHILD, trainer, str(cores())]
        # A child that has failed reads no more, and its log says why.
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(argv, cwd=scratch, stdin=subprocess.PIPE, stdout=log, stderr=log) as child,
        ):
            assert child.stdin
            try:
                with working(f"Training {recipe.model.type}") as advance:
                    for lines, count in feed.batches("Feeding the trainer"):
                        block = "\n".join([*lines, ""]).encode()
                        for _ in range(count):
                            child.stdin.write(block)
                            advance(0)
                    child.stdin.close()
                    while child.poll() is None:
                        advance(0)
                        with suppress(subprocess.TimeoutExpired):
                            child.wait(0.02)
            except BaseException:
                child.kill()
                # Data left in the pipe's buffer must not turn this exception into a suppressed one.
                with suppress(BrokenPipeError):
                    child.stdin.close()
                raise
        if child.returncode:
            log.seek(0)
            last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise TokengraftError(
                f"The {recipe.model.type} trainer failed: {last or 'it was killed, most likely for memory'}. "
                "Check the recipe's [trainer], or try a smaller corpus."
            )
        return json.loads(saved.read_bytes())


def train_tokenizers(recipe: Recipe, text: TrainingText) -> tuple[Tokenizer, list[str]]:
    """The trained tokenizer without its post-processor, and what the user should know."""
    kind, marks, feed, notes = recipe.model.type, recipe.affixes, make_feed(recipe, text), []
    options = recipe.trainer | marks | {"special_tokens": recipe.specials}
    symbols: list[str] = []
    if kind != "WordLevel":
        symbols = options["initial_alphabet"] = initial_alphabet(recipe)
        if marks or not recipe.is_byte_level:
            whole = find_alphabet(recipe, feed)
            kept = limit_alphabet(recipe, whole)
            symbols = kept.symbols
            if left_out := len(whole.characters) - len(kept.characters):
                options |= {"initial_alphabet": list(kept.characters), "limit_alphabet": len(kept.characters)}
                notes.append(
                    f"The alphabet was cut to its {len(kept.characters):,} commonest characters. The other "
                    f"{left_out:,}, {1 - kept.coverage:.2%} of the text, become {recipe.roles['unk_token']}. "
                    f"All of them need {len(recipe.specials) + len(whole.symbols):,} ids."
                )
    reserved = list(dict.fromkeys([*recipe.specials, *symbols]))
    # With no room for a single piece, the Unigram trainer ignores the size.
    if (needed := len(reserved) + (kind == "Unigram")) > recipe.vocab_size:
        raise too_small(recipe.vocab_size, needed)
    if kind == "Unigram":
        options["unk_token"] = recipe.roles.get("unk_token")
    else:
        options["special_tokens"] = reserved

    document: Document = _train(recipe, feed, options) | {"added_tokens": []}
    model = document["model"]
    if kind in ("BPE", "WordPiece"):
        # A symbol that the scan missed was numbered at random.
        tokens = sorted(model["vocab"], key=model["vocab"].get)
        single = sorted(token for token in tokens if len(character_of(token, marks)) == 1)
        ordered = dict.fromkeys([*recipe.specials, *sorted(single, key=len), *tokens])
        model["vocab"] = {token: i for i, token in enumerate(ordered)}
    if len(model["vocab"]) > recipe.vocab_size:
        raise too_small(recipe.vocab_size, len(model["vocab"]))
    tokenizer = backend(document)
    # The feed may have done these steps for the trainer.
    tokenizer.normalizer, tokenizer.pre_tokenizer = recipe.component("normalizers"), recipe.component("pre_tokenizers")
    tokenizer.add_special_tokens([AddedToken(token, special=True, normalized=False) for token in recipe.specials])
    tokenizer.decoder = recipe.component("decoder")
    return tokenizer, notes
