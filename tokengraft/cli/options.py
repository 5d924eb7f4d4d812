"""The options that several commands share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokengraft.settings.corpus import CountOptions, ReadOptions


MANY: dict[str, Any] = {"nargs": "+", "action": "extend"}
BASE = "a hub id, model folder, tokenizer file or s3:// URL"
DATA = "files, folders, globs, hub dataset ids or s3:// URLs"
STORE = "the cache, a folder or s3:// URL (default: TOKENGRAFT_STORE, or ~/.cache/tokengraft)"


def add_command(
    commands: Any, name: str, run: Callable[[Namespace], None], summary: str, *, json: bool = True
) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(run=run)
    if json:
        parser.add_argument("--json", action="store_true", help="print one JSON object and nothing else")
    return parser


def add_reading(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading text").add_argument
    add("--text-column", metavar="NAME", help="the column that holds the text, where it is not obvious")
    add("--encoding", metavar="NAME", help="the encoding of text, CSV and JSON files (default: utf-8)")
    add(
        "--data-format",
        choices=("text", "json", "csv", "tsv"),
        help="how to read files, whatever their suffix; json includes JSON Lines (default: by suffix)",
    )
    add("--dataset-config", metavar="NAME", help="the configuration of a hub dataset")
    add("--split", metavar="NAME", help="the split of a dataset (default: train, or the only one)")
    add("--revision", metavar="REF", help="the branch, tag or commit of a hub dataset")


def add_counting(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("counting words").add_argument
    add("--min-character-count", type=int, metavar="N", help="never learn a character seen fewer times (default: 3)")
    add("--max-distinct-words", type=int, metavar="N", help="prune the rarest words past this many (default: 2000000)")
    add("--cut-rare-bigrams", action="store_true", help="cut runs of unspaced scripts (Thai, Chinese) at rare pairs")
    add("--top-bigrams", type=int, metavar="N", help="how many pairs may count as frequent (default: 100000)")
    add("--min-bigram-count", type=int, metavar="N", help="a pair seen fewer times is rare (default: 16)")
    add(
        "--script-boundary",
        choices=("keep", "split"),
        help="what bigram cutting does between an unspaced script and another (default: keep)",
    )


def read_options(args: Namespace) -> "ReadOptions":
    from tokengraft.settings.corpus import ReadOptions

    return ReadOptions(**given_options(args, ReadOptions.model_fields))


def count_options(args: Namespace) -> "CountOptions":
    from tokengraft.settings.corpus import CountOptions

    return CountOptions(**given_options(args, CountOptions.model_fields))


def given_options(args: Namespace, names: Any) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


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
