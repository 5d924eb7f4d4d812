"""The commands that run tokengraft as a service: serve, deploy and retrain."""

import signal
from argparse import Namespace
from typing import Any

from tokengraft.cli.commands import add_command, run_and_show
from tokengraft.errors import TokengraftError
from tokengraft.jobs import JOBS

_FILE = f"a TOML file of tables named {', '.join(f'[{name}.NAME]' for name in JOBS)}"


def register(commands: Any) -> None:
    parser = add_command(
        commands, "serve", _serve, "start a Prefect server with its UI, and a worker, on this machine", json=False
    )
    parser.add_argument("file", nargs="?", metavar="SETTINGS_FILE", help=f"also deploy {_FILE}")
    parser.add_argument("--port", type=int, default=4200, metavar="N", help="the port on 127.0.0.1 (default: 4200)")

    parser = add_command(
        commands, "deploy", _deploy, "register deployments and their schedules on the server at PREFECT_API_URL"
    )
    parser.add_argument("file", nargs="?", metavar="SETTINGS_FILE", help=f"{_FILE}; without it, only the blank forms")
    parser.add_argument(
        "--work-pool", default="tokengraft", metavar="NAME", help="created if absent (default: %(default)s)"
    )
    parser.add_argument("--distill-pool", metavar="NAME", help="another pool for distill/custom, such as one with GPUs")

    parser = add_command(
        commands, "retrain", _retrain, "write a new version now, if the corpus, base or settings changed"
    )
    parser.add_argument("file", metavar="SETTINGS_FILE", help=_FILE)
    parser.add_argument("name", nargs="?", metavar="NAME", help="which [retrain.NAME] table, if there are several")


def _serve(args: Namespace) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup means what it says
            signal.signal(number, signal.default_int_handler)

    from tokengraft.deployments.definitions import forms, read_definitions
    from tokengraft.deployments.serve import serving

    with serving(args.port, forms() + (read_definitions(args.file) if args.file else [])) as service:
        try:
            print(f"Prefect UI: {service.address}")
            print(f"Deployments: {', '.join(service.deployments)}")
            print(f"To send other commands here: export PREFECT_API_URL={service.address}/api")
            print(f"Logs are in {service.home}. Press Ctrl-C to stop.", flush=True)
            service.watch()
        except KeyboardInterrupt:
            print("Stopping...", flush=True)


def _deploy(args: Namespace) -> None:
    from prefect.settings import get_current_settings

    from tokengraft.cli.terminal import print_json, print_table
    from tokengraft.deployments import register
    from tokengraft.deployments.definitions import forms, read_definitions
    from tokengraft.flows.engine import check_server, quietly

    definitions = forms(args.distill_pool) + (read_definitions(args.file) if args.file else [])
    if not get_current_settings().api.url:
        raise TokengraftError(
            "No Prefect server is configured. Set PREFECT_API_URL, or start one with `tokenizer serve SETTINGS_FILE`."
        )
    with quietly():
        check_server()
        register.create_pool(args.work_pool)
        outcomes = register.register(definitions, args.work_pool)
    if args.json:
        print_json({"work_pool": args.work_pool, "deployments": outcomes})
    else:
        when = {str(one): f"{one.schedule.cron} ({one.schedule.timezone})" for one in definitions if one.schedule}
        print_table(["deployment", "schedule", ""], [(name, when.get(name, ""), how) for name, how in outcomes.items()])


def _retrain(args: Namespace) -> None:
    from tokengraft.cli.terminal import print_json, visible
    from tokengraft.deployments.definitions import read_definitions

    tables: dict[str, Any] = {one.name: one.settings for one in read_definitions(args.file) if one.flow == "retrain"}
    name = args.name or (next(iter(tables)) if len(tables) == 1 else None)
    if name not in tables:
        remedy = f"Name one of: {', '.join(tables)}." if tables else "It has no [retrain.NAME] table."
        raise TokengraftError(f"Cannot tell what to retrain from {args.file}. {remedy}")

    def show(result: dict[str, Any]) -> None:
        if args.json:
            print_json(result)
        else:
            for tick in result["bases"]:
                print("\n".join(map(visible, [*tick["verdict"], f"{tick['output']}: {tick['message']}"])))

    run_and_show("retrain", tables[name], show)
