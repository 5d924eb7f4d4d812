import pytest


def _metrics(tokens):
    rates = {"unknown_rate": 0.0, "byte_fallback_rate": 0.0002}
    return {
        "fertility": tokens / 100,
        "characters_per_token": 500 / tokens,
        "tokens": tokens,
        "words": 100,
        "characters": 500,
        "lines": 9,
    } | rates


def _cost(language, role, after, changed, text="model-written sample"):
    figures = {"lines": 12, "lines_changed": changed, "before": 200, "after": after}
    figures |= {"margin": 0.08} if changed else {"guaranteed": True}
    return {"language": language, "script": "Latin", "role": role, "text": text} | figures


@pytest.fixture
def unreadable(report):
    """The base has one unknown token for most words, so the result spends more."""
    evaluation = report["evaluation"]
    evaluation["before"] = _metrics(200) | {"unknown_rate": 0.48, "unknown_character_rate": 0.96}
    evaluation["after"] = _metrics(330) | {"unknown_rate": 0.001, "unknown_character_rate": 0.002}
    points = [(0, 2.0, 0.96), (700, 4.0, 0.1), (1400, 3.3, 0.002)]
    evaluation["curve"] = [dict(zip(["slots", "fertility", "unknown_character_rate"], p, strict=True)) for p in points]
    return report


@pytest.fixture
def weights():
    sizes = {"replaced": 1, "appended": 0, "rows": 10, "tensors": ["embed"], "steps": 0, "notes": []}
    bits = {"base": 1.9, "before": 2.8, "after": 2.3}
    return {"checkpoint": "org/base", "architecture": "Llama", "bits_per_byte": bits} | sizes


@pytest.fixture
def report():
    """An adaptation's report, with round figures."""
    return {
        "kind": "adapt",
        "name": "base",
        "base": "org/base",
        "output": "merged",
        "model": {"type": "bpe", "habits": {}},
        "vocabulary_size": 32_000,
        "replacement_languages": ["Han"],
        "target_languages": ["Arabic"],
        "pieces": {"offered": 1400, "new": 1400, "replaced": 1400, "appended": 0},
        "scripts": {"before": {"Latin": 30_600, "Han": 1400}, "after": {"Latin": 30_600, "Arabic": 1400}},
        "checks": ["No dead piece"],
        "notes": ["The rows need new values."],
        "evaluation": {
            "text": "test text",
            "before": _metrics(500),
            "after": _metrics(250),
            "curve": [{"slots": n, "fertility": value} for n, value in [(0, 5.0), (700, 3.0), (1400, 2.5)]],
            "costs": [
                _cost("Chinese", "replaced", 480, 12),
                _cost("Arabic", "target", 100, 12),
                _cost("Latin", "kept", 200, 0, "keep text"),
            ],
            "samples": [],
        },
    }
