"""SentencePiece's trainer, in a process of its own: it cannot be interrupted, but a process can be ended."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokengraft.errors import TokengraftError
from tokengraft.progress import working

# The paths are relative because the trainer records them in the model. On Linux the child also ends with its parent.
_CHILD = """
import ctypes, json, signal, sys, sentencepiece
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)
options = json.load(open("options.json"))
sentencepiece.SentencePieceTrainer.train(input="corpus.txt", model_prefix="trained", minloglevel=2, **options)
"""


def train_sentencepiece(lines: Iterable[str], **options: Any) -> bytes:
    """The model that the trainer makes of these lines. `options` are its own."""
    with tempfile.TemporaryDirectory(prefix="tokengraft-") as scratch, working("Training SentencePiece") as advance:
        folder = Path(scratch)
        with (folder / "corpus.txt").open("w", encoding="utf-8", newline="\n") as corpus:
            corpus.writelines(line + "\n" for line in lines)
        (folder / "options.json").write_text(json.dumps(options))
        with subprocess.Popen(
            [sys.executable, "-c", _CHILD], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as child:
            try:
                while True:
                    try:
                        _, log = child.communicate(timeout=0.2)
                        break
                    except subprocess.TimeoutExpired:
                        advance(0)
            finally:
                child.kill()
        if child.returncode:
            last = log.decode(errors="replace").strip().rpartition("\n")[2]
            raise TokengraftError(
                f"SentencePiece's trainer failed: {last or 'it was killed, most likely for memory'}. "
                "Try a smaller vocabulary size or corpus."
            )
        return (folder / "trained.model").read_bytes()
