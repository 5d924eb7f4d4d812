"""Counting a corpus into a file, in bounded memory."""

from collections.abc import Iterable, Sequence

from tokengraft.corpus.batch import Batch
from tokengraft.corpus.count.counting import Counting, as_words
from tokengraft.corpus.count.cutting import manageable
from tokengraft.corpus.count.filtering import Summary, filter_words, tally_bigrams
from tokengraft.corpus.count.pretokenizer import PreTokenizer
from tokengraft.corpus.countfile import check_target, save_counts
from tokengraft.corpus.read.readers import no_text
from tokengraft.corpus.read.sources import listing
from tokengraft.errors import TokengraftError
from tokengraft.progress import working
from tokengraft.settings.corpus import CountOptions, ReadOptions
from tokengraft.storage.locations import absolute


def count_to_file(
    sources: Sequence[str],
    output: str,
    reading: ReadOptions,
    pretokenizer: PreTokenizer,
    *,
    filtering: CountOptions | None = None,
    bigram_output: str | None = None,
    workers: int | None = None,
) -> Summary:
    if workers is not None and workers < 1:
        raise TokengraftError("--workers is at least 1.")
    files, notes = listing(sources, reading)
    targets = [absolute(target) for target in (output, bigram_output) if target is not None]
    for target in targets:
        # Run twice, such a command would count the same text twice.
        if targets.count(target) > 1 or any(file.location == target for file in files):
            raise TokengraftError(f"{target} would be both read and written, or written twice. Give another output.")
        check_target(target)
    counting = Counting(pretokenizer=pretokenizer, workers=workers)
    counting.count(files)
    with working("Merging counts"):
        if not any(counting.words):
            raise no_text(sources)
    words: Iterable[Batch] = counting.words
    summary = None
    if filtering:
        inventory, _, summary = filter_words(map(as_words, counting.words), map(as_words, counting.words), filtering)
        words = inventory.slices()
    with working("Saving counts"):
        if bigram_output:
            bigrams = tally_bigrams(part for batch in counting.words for part in manageable(batch))
            save_counts(bigram_output, bigrams, "bigrams")
        total, distinct = save_counts(
            output, words, spacing=counting.spacing if any(map(any, counting.spacing)) else ()
        )
    summary = summary or Summary(words=total, distinct_words=distinct)
    summary.notes += notes
    return summary
