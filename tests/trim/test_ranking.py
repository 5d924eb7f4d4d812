"""Choosing pieces for unseen text."""

import gzip
from collections import Counter
from itertools import chain

from sentencepiece import SentencePieceProcessor

from tokengraft.trim.ranking import by_likelihood


def test_spare_room_covers_more_of_unseen_text_than_the_bases_own_order(mistral, shared):
    base = SentencePieceProcessor(str(mistral))
    texts = {i: base.id_to_piece(i).replace("▁", " ") for i in range(259, 32000)}
    with gzip.open(shared / "corpora/fi.train.txt.gz", "rt", encoding="utf-8") as file:
        lines = file.read(300_000).split("\n")
    seen, unseen = (Counter(chain.from_iterable(base.encode(part))) for part in (lines[:300], lines[-1000:]))

    def covered(order):
        return sum(unseen[i] for i in [i for i in order if i not in seen][:2000])

    assert covered(by_likelihood(list(texts), texts, seen, texts)) > 1.2 * covered(texts)
