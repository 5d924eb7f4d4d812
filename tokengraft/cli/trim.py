"""`trim`, which makes a model smaller."""

from argparse import Namespace
from typing import Any

from tokengraft.cli.distill import add_measuring
from tokengraft.cli.options import (
    BASE,
    DATA,
    MANY,
    STORE,
    add_command,
    add_config_values,
    add_reading,
    given_options,
    read_options,
)


def register(commands: Any) -> None:
    parser = add_command(commands, "trim", _trim, "make a model smaller by dropping the pieces that you do not need")
    add = parser.add_argument
    add("--original", required=True, metavar="BASE", help=BASE)
    add("--keep-languages", **MANY, metavar="NAME", help="scripts to keep whole, such as Latin")
    add("--keep-text", **MANY, metavar="DATA", help=f"text that must split as before: {DATA}")
    add("--vocab-size", type=int, metavar="N", help="the number of ids; spare room goes to the likeliest unseen pieces")
    add("--weights", action="store_true", help="also write the weights, with only the kept rows")
    add_config_values(add)
    add("--output", required=True, metavar="DIR", help="the folder to write, local or s3://")
    add("--test-text", **MANY, metavar="DATA", help="the text to measure on (default: held-out lines of the keep text)")
    add("--store", metavar="URL", help=STORE)
    add_measuring(parser)
    add_reading(parser)


def _trim(args: Namespace) -> None:
    from tokengraft.running import run_trim
    from tokengraft.settings.trim import TrimSettings

    given = given_options(args, TrimSettings.model_fields)
    report = run_trim(TrimSettings(**given, reading=read_options(args)))

    from tokengraft.cli.terminal import print_json
    from tokengraft.report.models import Report
    from tokengraft.report.summary import summary_lines

    if args.json:
        print_json(report)
    else:
        print(*summary_lines(Report(**report)), sep="\n")
