"""Small byte-level bases, and texts to try them on."""

import pytest
from grafting import lines_of
from ranked_bases import real_text, small_llama3, small_qwen, small_tekken


@pytest.fixture(scope="session")
def meta(llama3_ranks, tmp_path_factory):
    """Tests must not write to these three."""
    return small_llama3(llama3_ranks, tmp_path_factory.mktemp("meta"))


@pytest.fixture(scope="session")
def alibaba(qwen_ranks, tmp_path_factory):
    return small_qwen(qwen_ranks, tmp_path_factory.mktemp("alibaba"))


@pytest.fixture(scope="session")
def nemo(tekken_json, tmp_path_factory):
    return small_tekken(tekken_json, tmp_path_factory.mktemp("nemo") / "tekken.json")


@pytest.fixture(scope="session")
def tamil(shared, tmp_path_factory):
    path = tmp_path_factory.mktemp("tamil") / "ta.txt"
    path.write_text("\n".join(lines_of(shared / "corpora/small/ta.train.txt", 150)), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def many_scripts(shared):
    return real_text(shared, 100)
