"""New pieces from a model that was trained without the base, by us or by anyone."""

from collections import Counter
from collections.abc import Sequence

from tokengraft.adapt.learn.constraints import PieceConstraints, ids_in, without_keep_changes
from tokengraft.adapt.learn.languages import choose_scripts
from tokengraft.adapt.learn.learning import LEARNERS
from tokengraft.adapt.learn.trained import TrainedPieces
from tokengraft.adapt.settings import Goal
from tokengraft.errors import TokengraftError
from tokengraft.vocab.scripts import matcher, scripts_in
from tokengraft.vocab.slots import Slots, no_slots_error
from tokengraft.vocab.vocabulary import Vocabulary


def adopt_texts(base: Vocabulary, texts: Sequence[str], goal: Goal, keep: Sequence[str] = ()) -> TrainedPieces:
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
    base, metadata = choose_scripts(base, characters, goal, keep, "The new model")
    constraints = PieceConstraints(base, metadata.targets, keep, goal.phrases)
    # With no corpus at hand, the model's own pieces show what its language uses.
    own = matcher(own=set(metadata.targets) & set(metadata.replaced)).search
    ids, _ = base.segment([base.spell(text) for text in texts if own(text)])
    slots = Slots(base, metadata.replaced, {})
    metadata.needed = sorted((ids_in(base, keep) | set(ids.tolist())).intersection(slots.candidates))
    if not (free := len(slots.free(base.pieces[i] for i in metadata.needed)) + goal.grow):
        raise no_slots_error(base, metadata.replaced)
    if not base.habits.byte_fallback:  # an unknown letter loses the text itself, so letters come first
        texts = sorted(texts, key=lambda text: len(text) > 1)
    subset = base.restricted(set("".join(texts)), constraints.target)
    metadata.wanted = min(free, goal.vocab_size or free)
    spelled = list(dict.fromkeys(map(base.spell, texts)))
    adopted = LEARNERS[base.algorithm].adopt(subset, spelled, metadata.wanted, constraints)
    if not (pieces := without_keep_changes(base, adopted, constraints)):
        raise nothing_new
    return TrainedPieces(pieces, metadata)
