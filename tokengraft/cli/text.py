"""`encode`, `decode` and `explain`, which use any tokenizer, and `recipe`, which prints how one is built."""

import io
import json
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from tokengraft.cli.commands import BASE, add_command
from tokengraft.errors import TokengraftError
from tokengraft.scratch import BUILT_IN

MAX_LINE = 16_000_000


def register(commands: Any) -> None:
    def using(name: str, run: Any, summary: str) -> ArgumentParser:
        parser = add_command(commands, name, run, summary, json=name == "explain")
        parser.add_argument("tokenizer", metavar="TOKENIZER", help=BASE)
        return parser

    recipe = add_command(commands, "recipe", _recipe, "print a built-in recipe to start from, or list them", json=False)
    recipe.add_argument("name", nargs="?", type=str.lower, choices=BUILT_IN)

    add = using("encode", _encode, "turn each line of standard input into a line of ids").add_argument
    add("--add-special-tokens", action="store_true", help="apply the model's template, such as [CLS] ... [SEP]")
    add("--pieces", action="store_true", help="print each line's pieces, as a JSON list, in place of its ids")

    add = using("decode", _decode, "turn each line of ids on standard input into text").add_argument
    add("--skip-special-tokens", action="store_true", help="leave out tokens such as [CLS] and <unk>")

    explain = using("explain", _explain, "show what each step of a tokenizer makes of a text")
    explain.add_argument("text", metavar="TEXT")


def _recipe(args: Namespace) -> None:
    from tokengraft.scratch.recipe_file import recipe_text

    if args.name:
        print(recipe_text(args.name), end="")
    else:
        for name in BUILT_IN:
            print(f"{name:<15}{recipe_text(name).splitlines()[0].removeprefix('# ')}")


def _each_line(convert: Callable[[str], str]) -> None:
    """One line out for each line in, at once, so that the next command of a pipe need not wait."""
    from tokengraft.cli.terminal import visible

    on_screen = sys.stdout.isatty()
    # Lines end as a corpus's do. A bad byte is kept until its line's number is known.
    stream = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape")
    for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE + 1), ""), 1):
        try:
            if len(line) > MAX_LINE:
                raise TokengraftError(f"It is over {MAX_LINE:,} characters long. Split it into lines.")
            if re.search("[\udc80-\udcff]", line):
                raise TokengraftError("It is not UTF-8. Convert it, as `iconv` does.")
            result = convert(line.removesuffix("\n"))
        except TokengraftError as error:
            raise TokengraftError(f"Cannot use line {number:,} of the input. {error}") from None
        sys.stdout.buffer.write((visible(result) if on_screen else result).encode() + b"\n")
        sys.stdout.buffer.flush()


def _encode(args: Namespace) -> None:
    from tokengraft.tokenizer import Tokenizer

    tokenizer, add = Tokenizer.load(args.tokenizer), args.add_special_tokens
    if args.pieces:
        _each_line(lambda line: json.dumps(tokenizer.tokenize(line, add_special_tokens=add), ensure_ascii=False))
    else:
        _each_line(lambda line: " ".join(map(str, tokenizer.encode(line, add_special_tokens=add))))


def _ids(line: str) -> list[int]:
    """Ids as `encode` prints them, or as Python prints a list."""
    words = re.findall(r"[^\s,;\[\]]+", line)
    if strange := next((word for word in words if not re.fullmatch("-?[0-9]{1,18}", word)), None):
        raise TokengraftError(f"{strange[:40]!r} is not an id. Give whole numbers, separated by spaces or commas.")
    return list(map(int, words))


def _decode(args: Namespace) -> None:
    from tokengraft.tokenizer import Tokenizer

    tokenizer = Tokenizer.load(args.tokenizer)
    _each_line(lambda line: tokenizer.decode(_ids(line), skip_special_tokens=args.skip_special_tokens))


def _explain(args: Namespace) -> None:
    from tokengraft.cli.terminal import print_json, visible
    from tokengraft.tokenizer import checked_text, configured_backend, loadable_files, steps_of

    steps = steps_of(configured_backend(loadable_files(args.tokenizer)), checked_text(args.text))
    if args.json:
        print_json(steps)
        return

    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    shown = {
        "Text": quoted(steps["text"]),
        "Normalized": quoted(steps["normalized"]),
        "Pre-tokens": "  ".join("{} {}-{}".format(quoted(one["text"]), *one["offsets"]) for one in steps["pre_tokens"]),
        "Pieces": " ".join(map(quoted, steps["pieces"])),
        "Ids": " ".join(map(str, steps["ids"])),
        "Decoded": quoted(steps["decoded"]),
    }
    print(*(f"{step:<12}{visible(result)}" for step, result in shown.items()), sep="\n")
