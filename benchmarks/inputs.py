"""The benchmarks' bases and corpora."""

import gzip
import random
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from measuring import DATA

PACKAGED = {
    "Llama 3": ("llama-models", "llama_models/llama3/tokenizer.model"),
    "Qwen": ("dashscope", "dashscope/resources/qwen.tiktoken"),
    "Tekken": ("mistral-common", "mistral_common/data/tekken_240911.json"),
    "Mistral v1": ("mistral-common", "mistral_common/data/tokenizer.model.v1"),
}
ELSEWHERE = {
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "mBERT": "google-bert/bert-base-multilingual-cased",
    "XLM-R": "FacebookAI/xlm-roberta-base",
    "InternLM": str(DATA / "bases/internlm.model"),
    "LLM-jp": str(DATA / "bases/llm-jp.model"),
}
CORPORA = {
    "Arabic": "ar",
    "Finnish": "fi",
    "Thai": "th",
    "Tigrinya": "small/ti",
    "Tamil": "small/ta",
    "Khmer": "small/km",
}


def location(base: str) -> str:
    if base in ELSEWHERE:
        return ELSEWHERE[base]
    package, path = PACKAGED[base]
    return str(distribution(package).locate_file(path))


@cache
def corpus(language: str, scratch: Path) -> tuple[Path, list[str]]:
    """The training file and the test texts. Python is 100 of transformers' model files, and 20 others."""
    if language == "Python":
        package = Path(str(distribution("transformers").locate_file("transformers")))
        files = random.Random(0).sample(sorted(package.glob("models/*/modeling_*.py")), 120)
        sources = [file.read_text() for file in files]
        text, test = "".join(sources[:100]).encode(), sources[100:]
    else:
        train = next(DATA.glob(f"corpora/{CORPORA[language]}.train.txt*"))
        text = gzip.decompress(train.read_bytes()) if train.suffix == ".gz" else train.read_bytes()
        test = (DATA / f"corpora/{CORPORA[language]}.test.txt").read_text().splitlines()
    (scratch / f"{language}.txt").write_bytes(text)
    return scratch / f"{language}.txt", test
