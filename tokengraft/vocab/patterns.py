"""The split patterns of a byte-level pre-tokenizer, and the edit that keeps a script's marks inside its words."""

import re
from collections.abc import Sequence
from itertools import groupby

import regex

from tokengraft.vocab.scripts import characters_in
from tokengraft.vocab.tokenizer_json import Document, split_step, steps

# What a ByteLevel step applies when `use_regex` is on.
GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
JOINERS = "\u200c\u200d"
# A character class or an escape, so that `\p{L}` inside a class is not taken for one outside.
_ATOM = re.compile(r"(?:\[(?:\\.|[^\]\\])*\]|\\p\{\w+\}|\\.)(?P<repeated>\+?)")


def _spelled_out(pre_tokenizer: Document) -> list[Document]:
    """The same steps, with ByteLevel's built-in pattern as a Split of its own."""
    spelled = []
    for step in steps(pre_tokenizer):
        if step["type"] == "ByteLevel" and step.get("use_regex", True):
            split = split_step(GPT2_PATTERN)
            spelled += [split, step | {"use_regex": False}]
        else:
            spelled.append(step)
    return spelled


def _pattern(step: Document) -> str:
    return step["pattern"].get("Regex", "") if step["type"] == "Split" else ""


def patterns_of(pre_tokenizer: Document) -> list[str]:
    return list(filter(None, map(_pattern, _spelled_out(pre_tokenizer))))


def plain_pattern(pre_tokenizer: Document) -> regex.Pattern[str] | None:
    """The pattern of a pre-tokenizer that does nothing but find the words of GPT-2 or one of its successors."""
    split, *rest = _spelled_out(pre_tokenizer)
    if len(rest) != 1 or split.get("behavior") != "Isolated" or split.get("invert"):
        return None
    # Nested classes and groups mean other things to `regex` than to the library's engine.
    is_plain = _pattern(split).endswith(r"|\s+(?!\S)|\s+") and not re.search(r"\[[^]]*\[|\((?!\?)", _pattern(split))
    return regex.compile(_pattern(split)) if is_plain else None


def _ranges(characters: str) -> str:
    """The inside of a class. Regex engines share no syntax for scripts or code points, so these are literal."""
    runs = ([char for _, char in run] for _, run in groupby(enumerate(characters), lambda at: ord(at[1]) - at[0]))
    return "".join("".join(run) if len(run) < 3 else f"{run[0]}-{run[-1]}" for run in runs)


def marks_of(script: str) -> tuple[str, str]:
    """The script's own marks, and those that it shares with others, with ZWNJ and ZWJ if it is spelled with them."""
    own = characters_in(rf"[\p{{sc={script}}}&&\p{{M}}]")
    shared = characters_in(rf"[[\p{{scx={script}}}&&\p{{M}}]--\p{{sc={script}}}]")
    # Joiners steer the forms of cursive letters and of conjuncts.
    shaped = characters_in(rf"[\p{{sc={script}}}&&[\p{{jt=D}}\p{{InSC=Virama}}\p{{InSC=Invisible_Stacker}}]]")
    return own, shared + JOINERS if shaped else shared


def joining_marks(pre_tokenizer: Document, scripts: Sequence[str]) -> Document:
    r"""The pre-tokenizer with the scripts' marks added to `\p{L}+`, and taken out of the punctuation class.

    A shared mark or a joiner belongs to a word only after a letter of the script, so emoji and other scripts that use
    the same ones split as before.
    """
    marks, attached = "", ""
    for script in scripts:
        own, shared = marks_of(script)
        marks += _ranges(own)
        letters = characters_in(rf"[\p{{sc={script}}}&&[\p{{L}}\p{{M}}]]")
        if shared:
            attached += f"[{_ranges(letters)}][{_ranges(shared)}]+|"

    def edited(match: re.Match[str]) -> str:
        atom, repeated = match[0].removesuffix(match["repeated"]), match["repeated"]
        if atom.startswith("[^") and r"\p{L}" in atom and repeated:
            return atom.replace(r"\p{L}", r"\p{L}" + marks) + repeated
        if (atom == r"\p{L}" and repeated) or atom.startswith(r"[\p{L}"):  # the second is an earlier edit's
            letter = rf"[\p{{L}}{marks}{atom[6:-1]}]"
            return (f"(?:{attached}{letter})" if attached else letter) + repeated
        return match[0]

    return {
        "type": "Sequence",
        "pretokenizers": [
            step | {"pattern": {"Regex": _ATOM.sub(edited, _pattern(step))}} if _pattern(step) else step
            for step in _spelled_out(pre_tokenizer)
        ],
    }
