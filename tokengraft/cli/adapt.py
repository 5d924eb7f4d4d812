"""`pipeline`, and its two halves as commands of their own: `train` and `merge`."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from tokengraft.cli import distill
from tokengraft.cli.options import (
    BASE,
    DATA,
    MANY,
    STORE,
    add_command,
    add_counting,
    add_goal,
    add_reading,
    count_options,
    given_options,
    read_options,
)
from tokengraft.errors import TokengraftError

if TYPE_CHECKING:
    from tokengraft.settings import Goal


def _add_output(parser: ArgumentParser) -> None:
    parser.add_argument("--output", required=True, metavar="DIR", help="the folder to write, local or s3://")
    parser.add_argument("--gguf", action="store_true", help="also write a vocabulary-only GGUF for llama.cpp")


def register(commands: Any) -> None:
    pipeline = add_command(commands, "pipeline", _pipeline, "adapt a tokenizer to a corpus, in cached stages")
    add = pipeline.add_argument
    add("--original", **MANY, required=True, metavar="BASE", help=f"{BASE}; with several, each gets a subfolder")
    add("--training-data", **MANY, required=True, metavar="DATA", help=DATA)
    _add_output(pipeline)
    add("--evaluate", action="store_true", help="measure before and after, on --test-text or else on held-out lines")
    add("--test-text", **MANY, metavar="DATA", help="the text to evaluate on")
    add("--store", metavar="URL", help=STORE)
    add("--dask", metavar="ADDRESS", help="count the shards on this Dask scheduler")
    add_goal(pipeline)
    add = pipeline.add_argument_group("the model's weights").add_argument
    add("--weights", action="store_true", help="also write the weights, with new rows for the new pieces")
    add("--checkpoint", metavar="DIR", help="take the weights from this trained checkpoint, not from the base")
    add(
        "--distill", action="store_true", help="train the model to use the new pieces, taught by its base (needs torch)"
    )
    add("--distill-tokens", type=int, metavar="N", help=distill.TOKENS)
    add("--rows-only", action="store_true", help=distill.ROWS_ONLY)
    add("--calibrate", action="store_true", help="improve a causal model's new rows from the corpus (needs torch)")
    add("--calibrate-steps", type=int, metavar="N", help="then train the new rows alone for N steps")
    distill.add_measuring(pipeline)

    train = add_command(commands, "train", _train, "learn pieces from a corpus, on top of a base or by themselves")
    add = train.add_argument
    add("--training-data", **MANY, metavar="DATA", help=f"{DATA}; not needed to add tokens alone")
    add("--output-prefix", required=True, metavar="PREFIX", help="write PREFIX.model (byte-level base: PREFIX.json)")
    add("--original", metavar="BASE", help=f"{BASE}; without it, the result is an ordinary SentencePiece model")
    add("--model-type", type=str.lower, choices=("bpe", "unigram"), help="without --original (default: bpe)")
    add_goal(train)

    merge = add_command(commands, "merge", _merge, "put a trained model's pieces in a base's freed ids")
    merge.add_argument("--original", required=True, metavar="BASE", help=BASE)
    merge.add_argument("--new", required=True, metavar="MODEL", help="what `train` wrote, or any SentencePiece model")
    _add_output(merge)
    add_goal(merge)

    for parser in (pipeline, train, merge):
        add_reading(parser)
        if parser is not merge:
            add_counting(parser)


def _goal(args: Namespace) -> "Goal":
    from tokengraft.settings import Goal

    return Goal(**given_options(args, Goal.model_fields))


def _show(report: dict[str, Any], as_json: bool) -> None:
    from tokengraft.cli.terminal import print_json, print_table, visible
    from tokengraft.report import comparison
    from tokengraft.report.models import Report
    from tokengraft.report.summary import PAGE, summary_lines

    if as_json:
        print_json(report)
    elif "bases" not in report:
        print(*summary_lines(Report(**report)), sep="\n")
    else:
        reports = [Report(**one) for one in report["bases"]]
        for one in reports:
            print(visible(f"== {one.name}"), *summary_lines(one), "", sep="\n")
        print(visible(f"The bases side by side, with their curves in {report['output'].rstrip('/')}/{PAGE}:"))
        print_table(*comparison.table(reports, report["failures"]))


def _pipeline(args: Namespace) -> None:
    from tokengraft.flows.engine import run_and_show, warm_up

    warm_up()  # first, as the server takes longer to start than all else here
    from tokengraft.settings import Settings

    options = {"reading": read_options(args), "counting": count_options(args)}
    settings = Settings(**given_options(args, Settings.model_fields) | options)
    from tokengraft.flows.adapt import adapt

    run_and_show(adapt, settings, lambda outcome: _show(outcome, args.json))


def _train(args: Namespace) -> None:
    from tokengraft.adapt.commands import train
    from tokengraft.cli.terminal import print_json, visible

    if args.original and args.model_type:
        raise TokengraftError("With --original, the base decides the model's type. Leave out --model-type.")
    for option in (
        "target_languages",
        "grow",
        "phrases",
        "join_marks",
        "min_piece_count",
        "keep_text",
        "add_pieces",
        "add_tokens",
        "add_special_tokens",
    ):
        if getattr(args, option) and not args.original:
            raise TokengraftError(f"--{option.replace('_', '-')} needs a base. Add --original, or leave it out.")
    trained = train(
        args.training_data or (),
        args.original,
        _goal(args),
        args.output_prefix,
        reading=read_options(args),
        counting=count_options(args),
        keep_text=args.keep_text or (),
        add_pieces=args.add_pieces,
        add_tokens=args.add_tokens,
        model_type=args.model_type or "bpe",
    )
    if args.json:
        print_json({"path": trained.path, "pieces": trained.pieces, "notes": trained.notes})
    else:
        lines = [f"Learnt {trained.pieces:,} pieces and wrote {trained.path}.", *trained.notes]
        print(*map(visible, lines), "`tokenizer merge` puts them in a base's ids.", sep="\n")


def _merge(args: Namespace) -> None:
    from tokengraft.adapt.commands import merge
    from tokengraft.vocab.source import fetch_tokenizer

    goal, reading, new = _goal(args), read_options(args), fetch_tokenizer(args.new)
    report = merge(
        args.original,
        new,
        goal,
        args.output,
        reading=reading,
        keep_text=args.keep_text or (),
        add_tokens=args.add_tokens,
        gguf=args.gguf,
    )
    _show(report, args.json)
