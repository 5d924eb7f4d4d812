"""The Python API for adapting a tokenizer."""

import os
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError

from tokengraft.corpus.read.readers import read_lines
from tokengraft.corpus.read.sources import as_sources
from tokengraft.errors import TokengraftError, describe_invalid
from tokengraft.flows.engine import run_flow, warm_up
from tokengraft.measure.analysis import analyze
from tokengraft.measure.metrics import measure
from tokengraft.output.ownership import read_report
from tokengraft.settings import Settings
from tokengraft.stages.commands import Trained, merge, train
from tokengraft.storage.hub import using_token
from tokengraft.storage.store import Store
from tokengraft.vocab.load import load_vocabulary
from tokengraft.vocab.source import fetch_tokenizer

Location = str | os.PathLike[str]


class TokenizerManager:
    """Adapts a base tokenizer to a corpus: at once with `run_full_pipeline`, or step by step.

    Text is a location, a list of locations, an iterable of strings or a `datasets.Dataset`. `options` are the
    pipeline's other flags, such as `grow=1000` or `keep_text="de.txt"`. Each method returns a dict of JSON values,
    and raises `TokengraftError` for anything that the caller can mend.
    """

    def __init__(
        self,
        original_tokenizer_path: Location | Iterable[Location],
        training_data: Any = None,
        vocab_size: int | None = None,
        replacement_languages: str | Iterable[str] = (),
        output_path: Location = "merged",
        hf_token: str | None = None,
        **options: Any,
    ) -> None:
        bases = (
            [original_tokenizer_path]
            if isinstance(original_tokenizer_path, str | os.PathLike)
            else original_tokenizer_path
        )
        self._bases, self._token = [os.fspath(base) for base in bases], hf_token
        self._trained: Trained | None = None
        self._options: dict[str, Any] = {
            key: os.fspath(value) if isinstance(value, os.PathLike) else value
            for key, value in (options | {"output": output_path, "vocab_size": vocab_size}).items()
        }
        self._options["replacement_languages"] = replacement_languages
        # An iterator can be read only once, so it is saved now.
        self._options |= {key: self._sources(self._options.get(key)) for key in ("keep_text", "test_text")}
        self._options["training_data"] = self._sources(training_data)

    def _sources(self, data: Any) -> list[str]:
        settings = self._settings(training_data=["-"], grow=1, keep_text=[], test_text=[])
        return [] if data is None else as_sources(data, Store(settings.store), settings.reading)

    def _settings(self, **overrides: Any) -> Settings:
        options: dict[str, Any] = self._options | overrides | {"original": self._bases}
        for group in ("reading", "counting"):
            fields = Settings.model_fields[group].default.model_dump()
            if flat := {name: options.pop(name) for name in fields if name in options}:
                options[group] = dict(options.get(group, {})) | flat
        try:
            return Settings(**options)
        except ValidationError as error:
            raise TokengraftError(describe_invalid(error)) from None

    @property
    def _base(self) -> str:
        if len(self._bases) > 1:
            raise TokengraftError("A single step takes one base. Use run_full_pipeline for several.")
        return self._bases[0]

    def run_full_pipeline(
        self,
        analyze_original: bool = True,
        analyze_new: bool = True,
        evaluate_result: bool | None = None,
        test_text_path: Any = None,
    ) -> dict[str, Any]:
        """Run the cached flow and return its report, with `original` and `new` for the two analyses.

        Evaluation is on where there is a test text. Without one, `evaluate_result=True` holds lines out.
        """
        test = self._sources(test_text_path) or self._options["test_text"]
        wanted = self._options.get("evaluate", False) if evaluate_result is None else evaluate_result
        settings = self._settings(evaluate=wanted, test_text=[] if evaluate_result is False else test)
        warm_up()
        from tokengraft.flows.adapt import adapt

        with using_token(self._token):
            outcome = run_flow(adapt, settings=settings)
            for report in outcome.get("bases", [outcome]):
                if analyze_original:
                    report["original"] = analyze(load_vocabulary(fetch_tokenizer(report["base"])))
                if analyze_new:
                    report["new"] = report["learnt"]
        return outcome

    def train(self, output_prefix: Location | None = None) -> dict[str, Any]:
        """Learn pieces on top of the base, for `merge`. With a prefix, also write PREFIX.model."""
        settings = self._settings()
        with using_token(self._token):
            self._trained = trained = train(
                settings.training_data,
                self._base,
                settings.goal(),
                os.fspath(output_prefix) if output_prefix else None,
                reading=settings.reading,
                counting=settings.counting,
                keep_text=settings.keep_text,
                add_pieces=settings.add_pieces,
                add_tokens=settings.add_tokens,
            )
        return {"path": trained.path, "pieces": trained.pieces, "notes": trained.notes}

    def analyze(self) -> dict[str, Any]:
        """The base by script, with its type and habits."""
        with using_token(self._token):
            return analyze(load_vocabulary(fetch_tokenizer(self._base)))

    def merge(self, new_tokenizer_path: Location | None = None) -> dict[str, Any]:
        """Write the output folder from what `train` learnt, or from any trained model, and return its report."""
        settings = self._settings(training_data=["-"])
        if settings.weights:
            raise TokengraftError("merge writes no weights. Use run_full_pipeline, or `tokenizer weights` afterwards.")
        with using_token(self._token):
            if new_tokenizer_path:
                new = fetch_tokenizer(os.fspath(new_tokenizer_path))
            elif self._trained:
                new = self._trained.files
            else:
                raise TokengraftError("There is nothing to merge yet. Call train() first, or give a model's path.")
            options: dict[str, Any] = {
                "reading": settings.reading,
                "keep_text": settings.keep_text,
                "add_tokens": settings.add_tokens,
            }
            return merge(self._base, new, settings.goal(), settings.output, gguf=settings.gguf, **options)

    def evaluate(self, test_text_path: Any = None) -> dict[str, Any]:
        """The result's fertility, characters per token, unknown and byte rates; the base's are under `before`."""
        settings = self._settings(training_data=["-"], grow=1)
        if not (test := self._sources(test_text_path) or settings.test_text):
            raise TokengraftError("There is no text to evaluate on. Give test_text_path.")
        if not read_report(settings.output):
            raise TokengraftError(f"{settings.output} holds no result yet. Call merge() or run_full_pipeline() first.")
        with using_token(self._token):
            before, after = (
                measure(fetch_tokenizer(tokenizer), read_lines(test, settings.reading)).model_dump()
                for tokenizer in (self._base, settings.output)
            )
        return after | {"before": before}
