import gzip
from functools import cache
from itertools import islice

import pytest
from support import module

from tokengraft.scratch.recipe_file import load_recipe
from tokengraft.scratch.stages import train


@pytest.fixture(scope="session")
def corpus(shared, tmp_path_factory):
    """A file with the start of a real corpus: `ar`, `fi` or `th`, or `en` for news."""

    @cache
    def cut(language, characters=60_000):
        if language == "en":
            text = (shared / "corpora/keep/en.txt").read_text("utf-8")[:characters]
        else:
            with gzip.open(shared / f"corpora/{language}.train.txt.gz", "rt", encoding="utf-8") as file:
                text = file.read(characters)
        path = tmp_path_factory.mktemp("corpus") / f"{language}.txt"
        path.write_text(text.rpartition("\n")[0], "utf-8")
        return path

    return cut


@pytest.fixture(scope="session")
def unseen(shared):
    """Lines of a language's test text."""

    def read(language, count=100):
        name = f"{language}.test.txt" if language in ("ar", "fi", "th") else f"keep/{language}.txt"
        with (shared / "corpora" / name).open(encoding="utf-8") as file:
            return [line.rstrip("\n") for line in islice(file, 1000, 1000 + count)]

    return read


@pytest.fixture(scope="session")
def built(corpus, tmp_path_factory):
    """The folder of a recipe trained on a slice of a real corpus, without Prefect."""

    @cache
    def build(recipe, language="en", model_type=None, symbols=()):
        size = None if recipe == "char-bpe" else 1000
        folder = tmp_path_factory.mktemp("built")
        for name, content in train(load_recipe(recipe, size, model_type, symbols), corpus(language)).files.items():
            (folder / name).write_bytes(content)
        return folder

    return build


@pytest.fixture(scope="session")
def auto():
    return cache(module("transformers").AutoTokenizer.from_pretrained)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write
