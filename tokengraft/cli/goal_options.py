"""The options that say what to learn and where to put it, which `pipeline`, `train` and `merge` share."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any

from tokengraft.cli.parsing import MANY


def add_config_values(add: Callable[..., Any]) -> None:
    add(
        "--config-values",
        **MANY,
        metavar="KEY=ROLE",
        help="what a value in the base's configs is, where the run will not guess: id, offset, size or keep",
    )


def add_goal(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("what to learn, and where to put it").add_argument
    add(
        "--replacement-languages",
        **MANY,
        metavar="NAME",
        help="the scripts whose ids are freed, such as CJK_merged (`tokenizer analyze BASE` lists them); "
        "auto takes as many as the corpus is worth from those that it does not use, "
        "and placeholders frees pieces such as <unused7>",
    )
    add("--target-languages", **MANY, metavar="NAME", help="the scripts to learn (default: the corpus's main ones)")
    add(
        "--vocab-size",
        type=int,
        metavar="N",
        help="the most pieces to learn (default: with auto the corpus decides, and else every freed id is filled)",
    )
    add("--grow", type=int, metavar="N", help="append up to N ids once the freed ones are full")
    add("--min-piece-count", type=int, metavar="N", help="leave out pieces that occur fewer than N times in the corpus")
    add("--phrases", action="store_true", help="also learn pieces that span words or carry their punctuation")
    add(
        "--join-marks",
        action="store_true",
        help="change a byte-level base's split pattern so that it no longer cuts words at their vowel signs",
    )
    add("--keep-text", **MANY, metavar="DATA", help="text whose every line must keep exactly its ids")
    add("--add-tokens", metavar="FILE", help="any terms, one a line, to add as tokens that are always found whole")
    add("--add-special-tokens", **MANY, metavar="TOKEN", help="special tokens to add, such as '<|tool_call|>'")
    add_config_values(add)
    if not parser.prog.endswith("merge"):
        add("--add-pieces", metavar="FILE", help="terms, one a line, that must each become one piece")
