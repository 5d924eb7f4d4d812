"""A GGUF's ids in llama.cpp itself, against the tokenizer's."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

import regex

from tokengraft.errors import TokengraftError
from tokengraft.vocab.export.llama_cpp import builtin_for
from tokengraft.vocab.export.llama_cpp_tokens import llama_cpp_cut
from tokengraft.vocab.load import LoadedTokenizer, load
from tokengraft.vocab.samples import sample_lines

_PIECES = 3000


def _texts(tokens: LoadedTokenizer) -> dict[str, str]:
    """Each is one call, since llama-tokenize takes one text and is slow to start."""
    vocabulary, samples = tokens.vocabulary, sample_lines()
    words = [text for i, text in enumerate(vocabulary.texts) if vocabulary.ordinary[i]]
    words = [word for word in words if regex.fullmatch(r"[ \p{L}\p{M}]+", word) and not word.isascii()]
    texts = {
        "English and code": "\n".join([*samples["English"], *samples["Code"]]),
        "other languages": "\n".join(line for lines in samples.values() for line in lines),
        "its own pieces": "\n".join(words[:: len(words) // _PIECES + 1]),
    }
    # Added tokens have notes of their own.
    added = [tokens.pieces[i] for i in tokens.added] + list(vocabulary.added)
    for token in added:
        texts = {name: text.replace(token, "") for name, text in texts.items()}
    return texts


def _is_known_difference(tokens: LoadedTokenizer, text: str, ids: list[int]) -> bool:
    """Whether the export's notes say that llama.cpp's built-in pattern cuts such text otherwise."""
    if tokens.uses_sentencepiece or not (builtin := builtin_for(tokens.document)):
        return False
    if builtin.caveat and not text.isascii():
        return True
    return llama_cpp_cut(tokens, builtin, ())(text) == [tokens.pieces.get(i) for i in ids]


def check_ids(files: Mapping[str, bytes], gguf: Path, program: Path | None) -> tuple[bool, list[str]]:
    """Whether the ids could be checked, and notes. A difference that no note explains is an error."""
    if not program:
        return False, ["The ids were not checked in llama.cpp, since llama-tokenize is not at hand."]
    tokens, same, differing = load(files), [], []
    argv = [str(program), "-m", str(gguf), "--stdin", "--ids", "--no-bos", "--no-escape", "--no-parse-special"]
    for name, text in _texts(tokens).items():
        run = subprocess.run(argv, input=text.encode(), capture_output=True)
        if b"unknown pre-tokenizer type" in run.stderr:
            return False, [f"The ids were not checked: {program} is too old for this pre-tokenizer. Use a newer build."]
        if run.returncode:
            cause = regex.search(r"(?im)error.*|GGML_ASSERT.*", run.stderr.decode(errors="replace"))
            raise TokengraftError(
                f"{program} cannot load the converted model ({cause[0] if cause else 'no message'}), so nothing was "
                "written. Give a build of llama.cpp as new as its converter."
            )
        ids = json.loads(run.stdout)
        if ids == tokens.encoder.encode([text])[0]:
            same.append(name)
        elif _is_known_difference(tokens, text, ids):
            differing.append(name)
        else:
            raise TokengraftError(
                f"llama.cpp gives other ids than the tokenizer on {name}, so nothing was written. "
                "Run `tokenizer verify` on the folder, and if that passes, please report this with the base's name."
            )
    notes = [f"Checked with llama-tokenize: it gives the tokenizer's ids on {', '.join(same) or 'no sample'}."]
    if differing:
        notes.append(f"On {' and '.join(differing)} some ids differ, for the reasons above.")
    return True, notes
