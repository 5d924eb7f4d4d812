"""The `tokenizer` command. Each module adds its commands, and imports the library only when one runs."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from tokengraft import __version__
from tokengraft.errors import OUT_OF_MEMORY, TokengraftError
from tokengraft.flows.engine import warm_up

_MODULES = ("commands", "stages", "inspect", "model", "text", "service", "store")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tokenizer",
        description="Teach a pretrained tokenizer a new language, in the ids of a script you do not need.",
    )
    parser.add_argument("--version", action="version", version=f"tokengraft {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in _MODULES:
        import_module(f"tokengraft.cli.{name}").register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] in ("pipeline", "retrain") and {"-h", "--help"}.isdisjoint(argv):
        warm_up()  # first, as the server takes longer to start than all else here
    # A vocabulary is a million small objects with no cycles, which the collector would walk again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # and once more on the way out, for up to a second
    # Arrow's own allocator holds on to 100 MB after counting, which no later stage can use.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Libraries would draw bars and print advice of their own between ours.
    for name in ("HF_HUB_DISABLE_PROGRESS_BARS", "HF_DATASETS_DISABLE_PROGRESS_BARS"):
        os.environ.setdefault(name, "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")

    from pydantic import ValidationError

    from tokengraft.cli.terminal import showing_progress
    from tokengraft.errors import describe_invalid

    args = make_parser().parse_args(argv)
    try:
        with showing_progress():
            return args.run(args) or 0
    except (TokengraftError, ValidationError) as error:
        print(f"Error: {describe_invalid(error) if isinstance(error, ValidationError) else error}", file=sys.stderr)
        return 1
    except MemoryError:
        print(f"Error: {OUT_OF_MEMORY}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
