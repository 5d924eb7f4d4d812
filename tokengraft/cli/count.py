"""`tokenizer count`."""

from argparse import Namespace
from typing import Any

from tokengraft.cli.options import add_counting, add_reading, count_options, read_options


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "count",
        help="count a corpus's words, to use as training data later",
        description="Count a corpus's words, or merge saved counts. The counts are exact, unless an option under "
        "'counting words' is given: then they are filtered as they would be for training.",
    )
    add = parser.add_argument
    add("--training-data", metavar="DATA", nargs="+", action="extend", required=True, help="text or saved counts")
    add("--output", metavar="FILE", required=True, help="where to save the word counts")
    add("--bigram-output", metavar="FILE", help="also save the counts of character pairs")
    add("--special-tokens", metavar="TOKEN", nargs="+", action="extend", default=[], help="separate words, uncounted")
    add("--end-of-text", metavar="TOKEN", default="<|endoftext|>", help="separates documents (default: %(default)s)")
    add("--pattern", metavar="REGEX", help="a word is a match of this within a line (default: between whitespace)")
    add("--workers", type=int, metavar="N", help="threads to count on (default: one for each core)")
    add("--json", action="store_true", help="print one JSON object")
    add_reading(parser)
    add_counting(parser)
    parser.set_defaults(run=_run)


def _run(args: Namespace) -> None:
    from tokengraft.cli.terminal import print_json, print_table, visible
    from tokengraft.corpus.count.pretokenizer import PreTokenizer
    from tokengraft.corpus.count.saving import count_to_file

    counting = count_options(args)
    asked = counting.model_dump(exclude_unset=True)
    summary = count_to_file(
        args.training_data,
        args.output,
        read_options(args),
        PreTokenizer(args.special_tokens, args.end_of_text, args.pattern),
        filtering=counting if any(asked.values()) else None,
        bigram_output=args.bigram_output,
        workers=args.workers,
    )
    if args.json:
        print_json(summary.model_dump() | {"output": args.output})
        return
    print(visible(f"Counted {summary.words:,} words, {summary.distinct_words:,} distinct, into {args.output}."))
    for note in summary.notes:
        print(visible(note))
    if summary.dropped:
        print(f"Dropped {summary.dropped_characters:,} characters. The commonest (--json lists more):")
        rows = [(f"U+{ord(one.character):04X}", f"{one.count:,}", one.reason) for one in summary.dropped[:10]]
        print_table(("character", "count", "reason"), rows)
