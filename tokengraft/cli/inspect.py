"""`analyze` and `evaluate`: looking at tokenizers without changing them."""

from argparse import Namespace
from typing import TYPE_CHECKING, Any

from tokengraft.cli.commands import BASE, MANY, add_command, add_flags, from_flags
from tokengraft.errors import TokengraftError
from tokengraft.settings.corpus import ReadOptions
from tokengraft.settings.forms import Form, Measuring

if TYPE_CHECKING:
    from tokengraft.metrics.models import Quality
    from tokengraft.vocab.load import LoadedTokenizer


def register(commands: Any) -> None:
    about = "list a base's pieces by language, and the slots that each would free"
    add_command(commands, "analyze", _analyze, about).add_argument("base", metavar="BASE", help=BASE)
    parser = add_command(commands, "evaluate", _evaluate, "measure the fertility of tokenizers, and their models")
    parser.add_argument("--tokenizer", **MANY, required=True, help=f"each {BASE}")
    parser.add_argument("--test-text", metavar="DATA", **MANY, help="texts, each measured by itself")
    parser.add_argument("--models", action="store_true", help="also compare each folder's model with the first's")
    parser.add_argument(
        "--lines", type=int, metavar="N", help="the lines that --models scores, and so its other cases (default: 50)"
    )
    add_flags(parser, Measuring, ["max_model_loss", "translations", "questions"])
    add_flags(parser, Form, ["reading"])


def _analyze(args: Namespace) -> None:
    from tokengraft.cli.terminal import print_json, print_table, visible
    from tokengraft.progress import working
    from tokengraft.settings.languages import PLACEHOLDERS
    from tokengraft.vocab.load import load_vocabulary
    from tokengraft.vocab.slots import analyze
    from tokengraft.vocab.source import fetch_tokenizer

    with working("Reading the vocabulary"):
        analysis = analyze(load_vocabulary(fetch_tokenizer(args.base)))
    if args.json:
        print_json(analysis)
        return
    words = {"True": "yes", "False": "no", "None": "none"}
    spelled = {name: words.get(str(value), value) for name, value in analysis["habits"].items()}
    print(f"Type: {analysis['type']}, {analysis['pieces']:,} pieces, {analysis['special']:,} of them special or bytes")
    print(visible("Habits: " + ", ".join(f"{name.replace('_', ' ')}: {v}" for name, v in spelled.items())), end="\n\n")
    languages, placeholders = analysis["languages"], analysis["placeholders"]
    if placeholders["slots"]:
        languages = [*languages, {"name": PLACEHOLDERS, "pieces": placeholders["slots"]} | placeholders]
    rows = [[one["name"], f"{one['pieces']:,}", f"{one['slots']:,}", " ".join(one["examples"])] for one in languages]
    print_table(["Language", "Pieces", "Slots freed", "Examples"], rows)


def _loaded(location: str) -> "LoadedTokenizer":
    from tokengraft.vocab.load import load
    from tokengraft.vocab.names import JSON
    from tokengraft.vocab.source import fetch_tokenizer

    files = fetch_tokenizer(location)
    try:
        # A folder's two files can disagree, so the one that is named is the one measured.
        loaded = load({JSON: files[JSON]} if location.endswith(JSON) and JSON in files else files)
        _ = loaded.encoder  # which is where a damaged file fails
    except TokengraftError as error:
        raise TokengraftError(f"{location}: {error}") from error
    return loaded


def _check_model_options(args: Namespace) -> None:
    from_flags(args, Measuring)
    if not args.models and not args.test_text:
        raise TokengraftError("There is no text to measure on. Give --test-text, or compare models with --models.")
    given = [args.translations, args.questions, args.lines, args.max_model_loss]
    if not args.models and any(one is not None for one in given):
        raise TokengraftError(
            "--translations, --questions, --lines and --max-model-loss are for comparing models. Add --models."
        )
    if args.lines is not None and args.lines < 1:
        raise TokengraftError("--lines must be 1 or more.")
    if args.translations and len(args.test_text) > 1:
        raise TokengraftError("--translations go line for line with one text. Give one --test-text.")


def _models(args: Namespace, test: list[str]) -> "list[tuple[str, Quality]]":
    if not args.models:
        return []
    from tokengraft.model.measuring import evaluate_models

    translations, reading = [args.translations] if args.translations else [], from_flags(args, ReadOptions)
    measured = evaluate_models(args.tokenizer, test, translations, reading, args.lines, args.questions)
    return list(zip(args.tokenizer[1:], measured, strict=True))


def _print_model(name: str, quality: "Quality") -> None:
    from tokengraft.cli.terminal import print_table, visible
    from tokengraft.report.quality import findings, status, table

    print("\n" + visible(f"The model of {name}, beside the first:"))
    print(visible(": ".join(status(quality))))
    print_table(*table(quality))
    for lead, samples in (("Asked", quality.chats), ("After", quality.generated)):
        for one in samples:
            print(
                *map(visible, [f"{lead} {one.prompt!r}", f"  base:   {one.base}", f"  result: {one.adapted}"]), sep="\n"
            )
    for note in [*findings(quality), *quality.notes]:
        print(visible(note))


def _fertility(args: Namespace) -> list[list[dict[str, Any]]]:
    """For each text, the figures of each tokenizer."""
    from tokengraft.corpus.read.readers import read_lines
    from tokengraft.metrics.tokens import ids_in_first, measure_all

    if not args.test_text:
        return [[{"tokenizer": tokenizer} for tokenizer in args.tokenizer]]
    reading, loaded = from_flags(args, ReadOptions), list(map(_loaded, args.tokenizer))
    encoders, first_ids = [one.encoder for one in loaded], [None, *(ids_in_first(loaded[0], one) for one in loaded[1:])]
    by_text = []
    for text in args.test_text:
        pairs = zip(args.tokenizer, measure_all(encoders, read_lines([text], reading), first_ids), strict=True)
        by_text.append([{"tokenizer": tokenizer, "text": text} | one.model_dump() for tokenizer, one in pairs])
    return by_text


def _evaluate(args: Namespace) -> None:
    from tokengraft.cli.terminal import print_json, print_table, visible
    from tokengraft.metrics.models import Metrics
    from tokengraft.report.tables import side_by_side

    _check_model_options(args)
    by_text = _fertility(args)
    models = [_models(args, test) for test in [[text] for text in args.test_text or []] or [[]]]
    if args.json:
        for results, measured in zip(by_text, models, strict=True):
            for result, (_, quality) in zip(results[1:], measured, strict=False):
                result["quality"] = quality.model_dump()
        print_json(by_text[0][0] | {"results": [result for results in by_text for result in results]})
    else:
        for n, results in enumerate(by_text):
            if n:
                print()
            if args.test_text:
                print(visible(f"{results[0]['text']}: {results[0]['words']:,} words"))
                print_table(*side_by_side(args.tokenizer, [Metrics.model_validate(one) for one in results]))
            for name, quality in models[n]:
                _print_model(name, quality)
    if args.max_model_loss is not None:
        from tokengraft.model.measuring import excess_loss

        for name, quality in (one for measured in models for one in measured):
            if cause := excess_loss(quality, args.max_model_loss):
                raise TokengraftError(f"{name} fails --max-model-loss: {cause}.")
