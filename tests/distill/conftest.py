import pytest
from distilling import distil_stages
from small_models import adapt, cut_down, llama
from support import module


@pytest.fixture(scope="session")
def arabic(shared, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "arabic.txt"
    path.write_bytes(b"".join((shared / "corpora/parallel/ar.txt").read_bytes().splitlines(keepends=True)[:400]))
    return path


@pytest.fixture(scope="session")
def small(mistral, tmp_path_factory):
    module("accelerate")
    return cut_down(mistral, tmp_path_factory.mktemp("small") / "small.model")


@pytest.fixture(scope="session")
def base(small, tmp_path_factory):
    """An untied Llama in several shards."""
    return llama(tmp_path_factory.mktemp("base"), small, "bfloat16", shard="300KB")


@pytest.fixture(scope="session")
def adapted(base, arabic, tmp_path_factory):
    """The base's tokenizer, with 60 ids replaced. Tests must not write to it."""
    goal = "--replacement-languages", "CJK_merged", "--vocab-size", 60
    return adapt(base, arabic, tmp_path_factory.mktemp("adapted") / "ar", *goal)


@pytest.fixture
def distil(arabic, tmp_path):
    """Runs the stages of `tokenizer distill` without a flow, for three steps."""
    from tokengraft.distill.settings import DistillSettings

    def run(folder, output="out", **options):
        defaults = {"training_data": [str(arabic)], "tokens": 700, "store": str(tmp_path / "store")}
        settings = defaults | {"measure_model": False} | options
        return distil_stages(DistillSettings(folder=str(folder), output=str(tmp_path / output), **settings))

    return run
