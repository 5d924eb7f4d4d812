import random

import pytest


@pytest.fixture(scope="session")
def lines():
    """Seeded nonsense in three scripts, with everything that a format has to quote or escape."""
    rng = random.Random(0)

    def words(letters, longest):
        return ["".join(rng.choices(letters, k=rng.randint(1, longest))) for _ in range(300)]

    pool = words("ابتثجحخدسشعقكلمنهوي", 7) + words("aeikläönst", 9) + words("กขคงจนมยรลวสอาเ", 30)
    pool += ['"quoted"', "a,b", "c;d", "e\\f", "{g}", "日本語。です", "می\u200cشود", "\u200fمع", "x\u00a0y"] * 8
    weights = [1 / rank for rank in rng.sample(range(5, len(pool) + 5), len(pool))]
    return [" ".join(rng.choices(pool, weights, k=rng.randint(3, 14))) for _ in range(600)]


@pytest.fixture
def write(tmp_path):
    """Writes text, bytes or a list of lines under a name, and returns the path as a string."""

    def write(name, content):
        content = "\n".join(content) + "\n" if isinstance(content, list) else content
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return write


@pytest.fixture
def cramped(monkeypatch):
    """Limits so low that a small corpus takes the paths of a huge one: many chunks, spills and merges."""
    from tokengraft.corpus import batch
    from tokengraft.corpus.count import tally
    from tokengraft.corpus.read import streams

    def cramp():
        monkeypatch.setattr(streams, "CHUNK", 701)
        monkeypatch.setattr(tally, "HELD_WEIGHT", 5000)
        monkeypatch.setattr(tally, "_MERGED_AT_ONCE", 3)
        monkeypatch.setattr(batch, "_SLICE_WEIGHT", 2000)
        monkeypatch.setattr(batch, "_BUCKETED_FROM", 160)

    return cramp
