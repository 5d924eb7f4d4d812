"""Training with the tokenizers library, in a process of its own: its merge loop cannot be interrupted."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tokenizers import AddedToken, Tokenizer

from tokengraft.corpus.threads import cores
from tokengraft.errors import TokengraftError
from tokengraft.progress import working
from tokengraft.scratch import alphabet as alphabets
from tokengraft.scratch.catalog import Options
from tokengraft.scratch.feed import Feed, make_feed
from tokengraft.scratch.recipe import Recipe
from tokengraft.scratch.text import TrainingText
from tokengraft.vocab.tokenizer_json import Document, backend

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
        symbols = options["initial_alphabet"] = alphabets.initial_alphabet(recipe)
        if marks or not recipe.is_byte_level:
            whole = alphabets.find_alphabet(recipe, feed)
            kept = alphabets.limit_alphabet(recipe, whole)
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
        raise alphabets.too_small(recipe.vocab_size, needed)
    if kind == "Unigram":
        options["unk_token"] = recipe.roles.get("unk_token")
    else:
        options["special_tokens"] = reserved

    document: Document = _train(recipe, feed, options) | {"added_tokens": []}
    model = document["model"]
    if kind in ("BPE", "WordPiece"):
        # A symbol that the scan missed was numbered at random.
        tokens = sorted(model["vocab"], key=model["vocab"].get)
        single = sorted(token for token in tokens if len(alphabets.character_of(token, marks)) == 1)
        ordered = dict.fromkeys([*recipe.specials, *sorted(single, key=len), *tokens])
        model["vocab"] = {token: i for i, token in enumerate(ordered)}
    if len(model["vocab"]) > recipe.vocab_size:
        raise alphabets.too_small(recipe.vocab_size, len(model["vocab"]))
    tokenizer = backend(document)
    # The feed may have done these steps for the trainer.
    tokenizer.normalizer, tokenizer.pre_tokenizer = recipe.component("normalizers"), recipe.component("pre_tokenizers")
    tokenizer.add_special_tokens([AddedToken(token, special=True, normalized=False) for token in recipe.specials])
    tokenizer.decoder = recipe.component("decoder")
    return tokenizer, notes
