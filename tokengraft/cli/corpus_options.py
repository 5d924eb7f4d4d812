"""The options of every command that reads or counts a corpus."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tokengraft.settings.corpus import CountOptions, ReadOptions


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


def reading(args: Namespace) -> "ReadOptions":
    from tokengraft.settings.corpus import ReadOptions

    return ReadOptions(**given(args, ReadOptions.model_fields))


def counting(args: Namespace) -> "CountOptions":
    from tokengraft.settings.corpus import CountOptions

    return CountOptions(**given(args, CountOptions.model_fields))


def given(args: Namespace, names: Any) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}
