"""The measures of an encoder: how near its vectors are to its base's, and what a search with them finds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from tokengraft.metrics.intervals import paired
from tokengraft.metrics.models import Quality, Score
from tokengraft.model.kinds import UnloadableError
from tokengraft.model.lines import Lines, english_lines, spaced
from tokengraft.model.probes import clauses
from tokengraft.model.running import Model, batches
from tokengraft.model.text import Role
from tokengraft.progress import Advance, working

Array = NDArray[np.float64]
_QUERY = 32  # characters
_TOP = 10


class Embedded(NamedTuple):
    vectors: Array  # of unit length
    cut: list[bool]  # whether each text is longer than the model reads


@torch.no_grad()
def embed(model: Model, texts: Sequence[str], role: Role, advance: Advance = lambda _: None) -> Embedded:
    before, after = model.text.specials
    room = model.limit - len(before) - len(after)
    encoded = model.tokens.encode([model.preprocessing.prepare(text, role) for text in texts])
    rows = [[*before, *ids[:room], *after] for ids in encoded]
    (prompt,) = model.tokens.encode([model.preprocessing.prepare("", role)])
    found: dict[int, torch.Tensor] = {}
    for batch in batches(rows):
        states = model.states([rows[n] for n in batch], prompt_length=len(before) + len(prompt) if prompt else 0)
        found |= dict(zip(batch, states.vectors.cpu(), strict=True))
        advance(len(batch))
    vectors = torch.nn.functional.normalize(torch.stack([found[n] for n in range(len(rows))]).double()).numpy()
    return Embedded(vectors, [len(ids) > room for ids in encoded])


class EncoderMeasures:
    """A question looks for its context or, if it has none, for its answer, among those of all the questions."""

    def __init__(self, lines: Lines, count: int, thorough: bool) -> None:
        target, english = lines.target, list(english_lines(count))
        if lines.pairs:  # retrieval reads them all anyway
            target, english = [line for line, _ in lines.pairs], [source for _, source in lines.pairs]
        self.translated = bool(lines.pairs)
        searches = [
            (one.question, one.context or one.answers[0]) for one in lines.questions if one.context or one.answers
        ]
        places = {text: n for n, text in enumerate(dict.fromkeys(text for _, text in searches))}
        self.wanted = np.array([places[text] for _, text in searches])
        queries = [query for query, _ in searches] or spaced([one.question for one in lines.questions], 4 * count)
        if thorough and not queries:
            queries = clauses(target, 2 * count, _QUERY)
        self.texts: dict[str, tuple[list[str], Role]] = {
            "cosine": (target, "document"),
            "query_cosine": (queries, "query"),
            "english_cosine": (english, "document"),
            "documents": (list(places), "document"),
        }

    def read(self, model: Model, name: str) -> dict[str, Embedded]:
        with working(f"Measuring {name}", sum(len(texts) for texts, _ in self.texts.values())) as advance:
            found = {key: embed(model, texts, role, advance) for key, (texts, role) in self.texts.items() if texts}
        if not all(np.isfinite(one.vectors).all() for one in found.values()):
            raise UnloadableError(f"the outputs of {name} are not finite")
        return found

    def compare(self, base: dict[str, Embedded], result: dict[str, Embedded]) -> Quality:
        if any(base[key].vectors.shape != result[key].vectors.shape for key in base):
            raise UnloadableError("their vectors differ in length")
        scores = {}
        for key in (key for key in base if key != "documents"):
            cosines = (base[key].vectors * result[key].vectors).sum(1)
            scores[key] = paired(np.ones_like(cosines), cosines)
            scores[key].worst = round(float(cosines.min()), 4)
        if self.translated:
            scores["retrieval"] = paired(self._finds_english(base), self._finds_english(result))
        if "documents" in base:
            scores |= self._search(base, result)
        if (passages := "documents" if "documents" in base else "cosine") in base:
            scores["cut"] = paired(base[passages].cut, result[passages].cut)
        return Quality(scores=scores)

    def _finds_english(self, found: dict[str, Embedded]) -> NDArray[np.bool_]:
        """Whether each line's nearest English line is its source, or a copy of it."""
        english = np.array(self.texts["english_cosine"][0], object)
        return english[(found["cosine"].vectors @ found["english_cosine"].vectors.T).argmax(1)] == english

    def _search(self, base: dict[str, Embedded], result: dict[str, Embedded]) -> dict[str, Score]:
        def top_hits(queries: dict[str, Embedded], index: dict[str, Embedded]) -> NDArray[np.intp]:
            likeness = queries["query_cosine"].vectors @ index["documents"].vectors.T
            return np.argsort(-likeness, axis=1, kind="stable")[:, :_TOP]

        def reciprocal_ranks(hits: NDArray[np.intp]) -> Array:
            return ((hits == self.wanted[:, None]) / np.arange(1, hits.shape[1] + 1)).sum(1)

        before, own, mixed = top_hits(base, base), top_hits(result, result), top_hits(result, base)
        scores = {"hits_changed": paired(np.zeros(len(before)), before[:, 0] != mixed[:, 0])}
        for suffix, hits in (("", own), ("_base_index", mixed)):
            scores[f"recall{suffix}"] = paired(before[:, 0] == self.wanted, hits[:, 0] == self.wanted)
            scores[f"mrr{suffix}"] = paired(reciprocal_ranks(before), reciprocal_ranks(hits))
        return scores
