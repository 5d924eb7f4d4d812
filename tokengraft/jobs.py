"""The one list of jobs, which the CLI, the deployments and the reports read.

A job is a package with its `settings.py` and `report.py`, and a flow of its name in `flows/`. They are imported only
when they are used.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class Job:
    name: str  # of its flow and its deployments
    package: str
    settings_class: str
    command: str | None = None  # None for one that is run from a settings file
    report_kinds: tuple[str, ...] = ()  # the reports that its `report.py` words

    @property
    def entrypoint(self) -> str:
        return f"tokengraft.flows.{self.name}.{self.name}"

    @property
    def flow(self) -> Any:
        return getattr(import_module(f"tokengraft.flows.{self.name}"), self.name)

    @property
    def settings(self) -> Any:
        return getattr(import_module(f"tokengraft.{self.package}.settings"), self.settings_class)


JOBS = {
    job.name: job
    for job in (
        Job("adapt", "adapt", "Settings", "pipeline", report_kinds=("adapt", "weights")),
        Job("retrain", "adapt", "Settings"),
        Job("distill", "distill", "DistillSettings", "distill"),  # it adds a model to an adaptation's report
        Job("trim", "trim", "TrimSettings", "trim", report_kinds=("trim",)),
        Job("build", "scratch", "BuildSettings", "build", report_kinds=("build",)),
    )
}


def package_of(kind: str) -> str:
    """The package that words a report of this kind."""
    for job in JOBS.values():
        if kind in job.report_kinds:
            return job.package
    raise ValueError(f"no job writes a report of the kind {kind!r}")
