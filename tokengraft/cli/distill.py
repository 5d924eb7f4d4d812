"""`distill`, which trains a model to use its new tokenizer, and the options of every command that measures a model."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

from tokengraft.cli.options import (
    DATA,
    MANY,
    STORE,
    add_command,
    add_reading,
    given_options,
    read_options,
)

ROWS_ONLY = "train the new rows alone, and leave every other weight as it is"
TOKENS = "the student's tokens to train on (default: it follows the number of new rows)"


def add_measuring(parser: ArgumentParser, *, optional: bool = True) -> None:
    add = parser.add_argument_group("comparing the model with its base").add_argument
    if optional:
        add(
            "--measure-model", action=BooleanOptionalAction, help="compare them where torch is installed (default: yes)"
        )
    add(
        "--max-model-loss",
        type=float,
        metavar="PERCENT",
        help="fail if bits per byte rise by more, in the target or in English, or an encoder's cosine falls by more",
    )
    add("--translations", metavar="FILE", help="the English of the test text, line for line")


def register(commands: Any) -> None:
    parser = add_command(commands, "distill", _distill, "train a model to use its new tokenizer, taught by its base")
    add = parser.add_argument
    add("folder", metavar="DIR", help="the adapted tokenizer")
    add("--training-data", **MANY, required=True, metavar="DATA", help=DATA)
    add("--keep-text", **MANY, metavar="DATA", help="more text on which the model is to stay as it was")
    add("--test-text", **MANY, metavar="DATA", help="the text to measure on (default: held-out lines)")
    add(
        "--checkpoint", metavar="MODEL", help="the teacher (default: the one that DIR's weights came from, or its base)"
    )
    add("--tokens", type=int, metavar="N", help=TOKENS)
    add("--rows-only", action="store_true", help=ROWS_ONLY)
    add("--output", metavar="OUT", help="the folder to write, local or s3:// (default: DIR)")
    add("--store", metavar="URL", help=STORE)
    add_measuring(parser)
    add_reading(parser)


def _distill(args: Namespace) -> None:
    from tokengraft.running import run_distill
    from tokengraft.settings.model import DistillSettings

    given = given_options(args, DistillSettings.model_fields)
    report = run_distill(DistillSettings(**given, reading=read_options(args)))

    from tokengraft.cli.terminal import print_json
    from tokengraft.report.models import Report
    from tokengraft.report.summary import model_summary_lines

    if report and args.json:
        print_json(report)
    elif report:
        print(*model_summary_lines(Report(**report)), sep="\n")
