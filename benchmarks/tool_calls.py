"""Phrases on tool calls: the tokens that they save, and how often the distilled model's calls parse.

The calls are made from model-written templates. The test asks for calls in words, after three examples. Neither its
wording nor its cities and products are in the corpus.
"""

import argparse
import json
import random
from contextlib import suppress
from pathlib import Path

import torch
from measuring import TOKENIZER, measured, print_table

from tokengraft.model.checkpoint import Checkpoint
from tokengraft.model.generating import generate
from tokengraft.model.measuring import whole
from tokengraft.model.running import Model, default_device

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
CITIES = "Oslo Lima Cairo Perth Quito Hanoi Porto Dakar Riga Osaka Tunis Leeds Denver Lyon Accra Pune Graz Bergen"
THINGS = "kettle ladder lamp blanket stapler helmet pillow candle wallet mirror basket hammer carpet bucket scarf fan"
TOOLS = {
    "get_weather_forecast": ("What will the weather be in {city} for the next {count} days?", ("city", "count")),
    "search_products": ("Find me a {thing} for under {price} euros.", ("thing", "price")),
    "create_shipment": ("Send {count} of the {thing} to {city}.", ("thing", "count", "city")),
}
LOGGED = {
    "get_weather_forecast": [
        "{city}: forecast, {count} days please",
        "Is it going to rain in {city} within {count} days?",
    ],
    "search_products": ["I need a new {thing}, at most {price}", "With a budget of {price}, which {thing} can I get?"],
    "create_shipment": ["Ship {thing} x{count}, destination {city}", "{city} has ordered {count} units: {thing}"],
}
KEYS = {"city": "city_name", "thing": "product_name", "count": "number", "price": "maximum_price"}


def requests(count: int, half: int) -> list[tuple[str, dict]]:
    """Each with its call. The two halves share no city and no product."""
    draw, made = random.Random(half), []
    for n in range(count):
        name, (wording, fields) = list(TOOLS.items())[n % len(TOOLS)]
        values = {"city": draw.choice(CITIES.split()[half::2]), "thing": draw.choice(THINGS.split()[half::2])}
        values |= {"count": draw.randint(2, 99), "price": draw.randint(5, 999)}
        function = {"name": name, "arguments": {KEYS[field]: values[field] for field in fields}}
        wording = wording if half else LOGGED[name][n // len(TOOLS) % 2]
        made.append((wording.format(**values), {"type": "function", "function": function}))
    return made


def prompts(count: int) -> list[tuple[str, dict]]:
    """The test's requests, each after an example of every tool, with their calls."""
    asked = requests(count + len(TOOLS), 1)
    shown = "".join(f"{request}\n{json.dumps(call)}\n\n" for request, call in asked[: len(TOOLS)])
    return [(f"{shown}{request}\n", call) for request, call in asked[len(TOOLS) :]]


def scores(location: str, cases: int) -> list[str]:
    asked = prompts(cases)
    with whole(Checkpoint(location)) as files:
        model = Model(files, "causal", default_device(), torch.float32)
        written = generate(model, [prompt for prompt, _ in asked], 80, enough=lambda text: "\n" in text)
    calls = {}
    for n, one in enumerate(written):
        with suppress(ValueError):
            calls[n] = json.loads(one.text.partition("\n")[0])
    print(*(one.text.partition("\n")[0] for one in written[:6]), "", sep="\n")
    tokens = sum(map(len, model.tokens.encode([json.dumps(call) for _, call in asked])))
    right = sum(call == asked[n][1] for n, call in calls.items())
    return [f"{tokens / len(asked):.1f}", f"{len(calls) / len(asked):.0%}", f"{right / len(asked):.0%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="for the corpus and the model")
    parser.add_argument("--grow", type=int, default=100, metavar="N")
    parser.add_argument("--cases", type=int, default=60, metavar="N")
    parser.add_argument("--requests", action="store_true", help="the corpus has each call's request too")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    corpus, result = args.folder / "calls.txt", args.folder / "model"
    logs = (f"User: {request}\n" * args.requests + f"{json.dumps(call)}\n" for request, call in requests(3000, 0))
    corpus.write_text("".join(logs), encoding="utf-8")
    goal = ["--original", BASE, "--grow", args.grow, "--phrases", "--training-data", corpus, "--data-format", "text"]
    measured([*TOKENIZER, "pipeline", *goal, "--distill", "--no-measure-model", "--output", result])
    rows = [["The base", *scores(BASE, args.cases)], ["With phrases", *scores(str(result), args.cases)]]
    print_table(["Model", "Tokens a call", "Calls that parse", "Calls that are right"], rows)
