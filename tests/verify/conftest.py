import shutil

import pytest
from small_models import adapt, cut_down, llama

from tokengraft.distill.stages import write_model


@pytest.fixture(scope="session")
def small(mistral, tmp_path_factory):
    return cut_down(mistral, tmp_path_factory.mktemp("small") / "small.model")


@pytest.fixture(scope="session")
def base(small, tmp_path_factory):
    return llama(tmp_path_factory.mktemp("base"), small)


@pytest.fixture(scope="session")
def result(base, shared, tmp_path_factory):
    """An adapted model with its weights. Tests must not write to it."""
    folder = adapt(base, shared / "corpora/ar.test.txt", tmp_path_factory.mktemp("result") / "ar")
    write_model(str(folder), measure=False)
    return folder


@pytest.fixture
def foreign(result, tmp_path):
    """A copy of the result with nothing to show who made it."""
    return shutil.copytree(result, tmp_path / "foreign", ignore=shutil.ignore_patterns("re*"))
