"""The commands that look after what runs leave behind: versions and store."""

import sys
from argparse import Namespace
from typing import Any

from tokengraft.cli.commands import add_command, add_flags
from tokengraft.settings.forms import Form


def register(commands: Any) -> None:
    parser = add_command(commands, "versions", _versions, "list a retrained tokenizer's versions, or roll back")
    parser.add_argument("output", metavar="OUTPUT", help="the retraining's output: a folder or s3:// URL")
    parser.add_argument(
        "--rollback",
        nargs="?",
        type=int,
        default=False,
        metavar="N",
        help="point latest at version N, or with no N, at the version that it replaced",
    )

    parser = add_command(commands, "store", _store, "show the store's size and its unpublished trainings, or prune it")
    add_flags(parser, Form, ["store"])
    parser.add_argument("--prune", action="store_true", help="remove what no version or unpublished training needs")
    parser.add_argument("--dry-run", action="store_true", help="list what --prune would remove, and remove nothing")
    parser.add_argument(
        "--forget",
        action="append",
        default=[],
        metavar="OUTPUT",
        help="an output whose versions are retired, or the id of a training to give up",
    )


def _versions(args: Namespace) -> None:
    from tokengraft.cli.terminal import print_json, print_table, visible
    from tokengraft.output.history import History

    history = History(args.output)
    history.require_versions()
    if args.rollback is not False:
        history.roll_back(args.rollback)
        for note in history.notes:
            print(visible(note), file=sys.stderr)
    latest = history.entries[-1].latest
    if args.json:
        versions = [version.model_dump() | {"folder": history.folder(version)} for version in history.versions]
        print_json({"latest": latest, "versions": versions})
        return
    rows = [
        (
            version.number,
            version.created,
            f"{version.fertility:.4f}",
            f"{version.previous_fertility:.4f} (version {version.previous})" if version.previous else "",
            version.changed_ids if version.previous else "",
            "latest" if version.number == latest else "" if version.promoted else "worse",
        )
        for version in history.versions
    ]
    print_table(["version", "created", "fertility", "against", "changed ids", ""], rows)


def _store(args: Namespace) -> None:
    from rich.filesize import decimal

    from tokengraft.cli.terminal import print_json, visible
    from tokengraft.output.pruning import prune, usage
    from tokengraft.storage.store import Store

    store, removing = Store(args.store), args.prune and not args.dry_run
    found = (prune if removing else usage)(store, args.forget)
    needed, unneeded = sum(found.needed.values()), sum(found.unneeded.values())
    listed = sorted(found.unneeded) if args.dry_run else []
    if args.json:
        sizes = {"bytes": needed + unneeded, "needed_bytes": needed, "unneeded_bytes": unneeded}
        needs = {"outputs": found.outputs, "trainings": list(map(vars, found.trainings))}
        print_json({"store": store.location, **sizes, **needs, "pruned": removing, "dry_run": listed})
        return
    lines = [f"would remove {name}" for name in listed]
    lines.append(f"{store.location}: {decimal(needed + unneeded)} in {len(found.needed) + len(found.unneeded):,} files")
    lines.append(f"  {decimal(needed)} needed by versions and unpublished trainings")
    lines += [f"    the versions in {output}" for output in found.outputs]
    for one in found.trainings:
        state = "finished" if one.finished else "unfinished"
        model = one.checkpoint or "a model"
        lines.append(f"    training {one.id} of {model}: {state}, saved {one.saved}, {decimal(one.bytes)}")
    if found.trainings:
        lines.append("    Run a training's command again to finish it, or give it up with --prune --forget ID.")
    lines.append(f"  {decimal(unneeded)} {'removed' if removing else 'that --prune would remove'}")
    print("\n".join(map(visible, lines)))
