"""The records of JSON Lines, of a JSON array, or of documents laid end to end, read as a stream.

`json` parses each record. Arrow's reader takes only JSON Lines of one schema, and does not say on which line it failed.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tokengraft.corpus.read import streams
from tokengraft.errors import TokengraftError

_DECODER = json.JSONDecoder()
_CONTENT = re.compile(r"[^\s\ufeff]|\Z")
# Where the punctuation of a top-level array leads.
_STEPS = {("top", "["): "item", ("item", "]"): "top", ("comma", ","): "item", ("comma", "]"): "top"}
# A fault this near the end of what has been read may be a value cut in two, such as `-Infinity`.
_NEAR_END = 16


def json_records(chunks: Iterator[str], name: str) -> Iterator[tuple[str, Any]]:
    text, at, line, number, state = "", 0, 1, 1, "top"
    while True:
        found = next(_CONTENT.finditer(text, at))
        line, at = line + text.count("\n", at, found.start()), found.start()
        if step := _STEPS.get((state, found[0])):
            state, at = step, at + 1
            continue
        place = f"line {line:,}" if state == "top" else f"line {line:,}, record {number - (state == 'comma'):,}"
        try:
            if state == "comma":
                raise json.JSONDecodeError("no comma or closing bracket follows", text, at)
            value, end = _DECODER.raw_decode(text, at)
        except (RecursionError, ValueError) as error:
            cause = re.sub("( starting)? at$", "", getattr(error, "msg", "nested too deeply, or a number too long"))
            if getattr(error, "pos", -_NEAR_END) > len(text) - _NEAR_END or cause.startswith("Unterminated"):
                if (waiting := len(text) - at) > streams.MAX_RECORD:
                    raise streams.too_long(name, f"line {line:,}") from None
                # As much again as is waiting, so that a long record takes linear time.
                if more := "".join(islice(chunks, 1 + min(waiting, streams.MAX_RECORD - waiting) // streams.CHUNK)):
                    text, at = text[at:] + more, 0
                    continue
                if state == "top" and not waiting:
                    return
            raise TokengraftError(f"{name}, {place}: broken JSON ({cause}). Mend or remove the record.") from error
        yield place, value
        line, at = line + text.count("\n", at, end), end
        state, number = ("top", number) if state == "top" else ("comma", number + 1)
