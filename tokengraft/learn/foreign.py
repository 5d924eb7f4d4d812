"""New pieces from a model that was trained without the base, by us or by anyone."""

from collections import Counter
from collections.abc import Sequence

from tokengraft.errors import TokengraftError
from tokengraft.learn.languages import replaced_scripts, target_scripts, used_scripts
from tokengraft.learn.learning import LEARNERS, ids_in, without_keep_changes
from tokengraft.learn.learnt import Learnt, Metadata
from tokengraft.learn.marks import joined_base
from tokengraft.learn.rules import Rules
from tokengraft.settings import Goal
from tokengraft.vocab.scripts import matcher, scripts_in
from tokengraft.vocab.slots import Slots, no_slots_error
from tokengraft.vocab.vocabulary import Vocabulary


def adopt_texts(base: Vocabulary, texts: Sequence[str], goal: Goal, keep: Sequence[str] = ()) -> Learnt:
    """Take what the rules allow of another model's pieces, given best first, with the parts that they need here."""
    texts = [text for text in base.normalize(texts) if text.strip() and "\ufffd" not in text]
    characters = Counter("".join(text for text in texts if base.spell(text) not in base.ids))
    limits, remedy = "the rules", "Train it on more text"
    if scripts_in("".join(keep)) & scripts_in("".join(characters)):
        limits, remedy = "the rules and the keep text", "Give less keep text in its script, or train it on more text"
    nothing_new = TokengraftError(
        f"The new model offers nothing new: the base has all of its pieces that {limits} allow. {remedy}."
    )
    if not any(map(str.isalpha, characters)):
        raise nothing_new
    targets = target_scripts(characters, goal.target_languages, "The new model")
    used = used_scripts(characters, targets, keep)
    replaced = replaced_scripts(base, goal.replacement_languages, used)
    joined, notes = joined_base(base, targets, keep) if goal.join_marks else (base, [])
    join_marks, base = joined is not base, joined
    rules = Rules(base, targets, keep, goal.phrases)
    # With no corpus at hand, the model's own pieces show what its language uses.
    own = matcher(own=set(targets) & set(replaced)).search
    ids, _ = base.segment([base.spell(text) for text in texts if own(text)])
    slots = Slots(base, replaced, {})
    needed = sorted((ids_in(base, keep) | set(ids.tolist())).intersection(slots.candidates))
    if not (free := len(slots.free(base.pieces[i] for i in needed)) + goal.grow):
        raise no_slots_error(base, replaced)
    if not base.habits.byte_fallback:  # an unknown letter loses the text itself, so letters come first
        texts = sorted(texts, key=lambda text: len(text) > 1)
    subset = base.restricted(set("".join(texts)), rules.target)
    wanted = list(dict.fromkeys(map(base.spell, texts)))
    size = min(free, goal.vocab_size or free)
    pieces = without_keep_changes(base, LEARNERS[base.algorithm].adopt(subset, wanted, size, rules), rules)
    if not pieces:
        raise nothing_new
    metadata = Metadata(
        replaced=replaced,
        targets=targets,
        used=used,
        phrases=goal.phrases,
        join_marks=join_marks,
        notes=notes,
        needed=needed,
        wanted=size,
        kept=bool(keep),
    )
    return Learnt(pieces, metadata)
