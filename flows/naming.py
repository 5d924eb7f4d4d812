"""The name of a run in Prefect's UI."""

from pathlib import PurePosixPath

from prefect.runtime import flow_run

from tokengraft.stages.adapt import short_name


def named_after_settings() -> str:
    """Such as `gemma-2b, t5-small on thai.txt`, or for a build, `bert on thai.txt`."""
    settings = dict(flow_run.parameters["settings"])

    def listed(names: list[str]) -> str:
        return ", ".join(names[:2]) + (f" and {len(names) - 2} more" if len(names) > 2 else "")

    bases = [short_name(base) for base in settings.get("original") or [settings["recipe"]]]
    texts = [
        next((part for part in reversed(PurePosixPath(text).parts) if "*" not in part), text)
        for text in settings["training_data"]
    ]
    return f"{listed(bases)} on {listed(texts)}"
