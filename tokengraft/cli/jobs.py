"""A command for each job, with a flag for each of its settings."""

from argparse import Namespace
from functools import partial
from typing import Any

from tokengraft.cli.options import add_command, add_flags, from_flags
from tokengraft.errors import BasesFailedError
from tokengraft.jobs import JOBS, Job

_FORM_ONLY = "hf_token_block"  # a command has HF_TOKEN


def register(commands: Any) -> None:
    for job in JOBS.values():
        if not job.command:
            continue
        model = job.settings
        summary = model.__doc__[0].lower() + model.__doc__[1:].removesuffix(".")
        parser = add_command(commands, job.command, partial(_run, job), summary)
        folded = {name for names in model.sections.values() for name in names}
        add_flags(parser, model, [name for name in model.model_fields if name not in folded and name != "reading"])
        for section, names in model.sections.items():
            add_flags(parser, model, [name for name in names if name != _FORM_ONLY], section)
        add_flags(parser, model, ["reading"])


def _run(job: Job, args: Namespace) -> None:
    settings = from_flags(args, job.settings)

    from tokengraft.running import run_job

    try:
        outcome = run_job(job.name, settings)
    except BasesFailedError as error:
        if error.result:  # the other bases' results come before the error
            show(error.result, args.json)
        raise
    if outcome:
        show(outcome, args.json, model_only=job.name == "distill")


def show(outcome: dict[str, Any], as_json: bool, *, model_only: bool = False) -> None:
    """A report, or those of several bases."""
    from tokengraft.adapt import comparison
    from tokengraft.cli.terminal import print_json, print_table, visible
    from tokengraft.report.models import Report
    from tokengraft.report.summary import PAGE, model_summary_lines, summary_lines

    if as_json:
        print_json(outcome)
    elif "bases" in outcome:
        reports = [Report(**one) for one in outcome["bases"]]
        for one in reports:
            print(visible(f"== {one.name}"), *summary_lines(one), "", sep="\n")
        print(visible(f"The bases side by side, with their curves in {outcome['output'].rstrip('/')}/{PAGE}:"))
        print_table(*comparison.table(reports, outcome["failures"]))
    elif model_only:
        print(*model_summary_lines(Report(**outcome)), sep="\n")
    else:
        print(*summary_lines(Report(**outcome)), sep="\n")
