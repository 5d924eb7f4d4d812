import pytest
from small_models import adapt, cut_down, llama


@pytest.fixture(scope="session")
def arabic(shared):
    return shared / "corpora/ar.test.txt"


@pytest.fixture(scope="session")
def small(mistral, tmp_path_factory):
    return cut_down(mistral, tmp_path_factory.mktemp("small") / "small.model")


@pytest.fixture(scope="session")
def base(small, tmp_path_factory):
    """An untied Llama in several shards."""
    return llama(tmp_path_factory.mktemp("base"), small, "bfloat16", shard="300KB")


@pytest.fixture(scope="session")
def adapted(base, arabic, tmp_path_factory):
    """The base's tokenizer with 300 ids replaced. Tests must not write to it."""
    return adapt(base, arabic, tmp_path_factory.mktemp("adapted") / "ar")


@pytest.fixture(scope="session")
def grown(base, arabic, tmp_path_factory):
    return adapt(base, arabic, tmp_path_factory.mktemp("grown") / "ar", "--grow", 100)
