"""What the commands' parsers have in common."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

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
