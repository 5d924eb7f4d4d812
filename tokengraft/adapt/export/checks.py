"""What an export refuses before any work, and where the two libraries disagree afterwards."""

from collections.abc import Sequence

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import named_tokens
from tokengraft.vocab.export.bare import check_bare
from tokengraft.vocab.export.classes import GENERIC_CLASS, can_follow_file, loaded_class
from tokengraft.vocab.load import LoadedTokenizer, load
from tokengraft.vocab.names import CONFIG, JSON, TOKENIZER_CONFIG, Files
from tokengraft.vocab.numbering import Numbering
from tokengraft.vocab.probing import cuts, split_patterns, splitter
from tokengraft.vocab.tokenizer_json import is_byte_level, model_type, read_json
from tokengraft.vocab.vocabulary import Vocabulary

_REPLACE = "Free ids with --replacement-languages instead; `tokenizer analyze` shows how many each script has."


def check_exportable(
    files: Files, base: Vocabulary, *, phrases: bool, grow: int, join_marks: bool = False, gguf: bool = False
) -> None:
    tokens = load(files)
    if JSON in files:
        _check_files_agree(tokens, base)
    else:
        check_bare(files)
    if phrases and (JSON in files or not tokens.model_file) and len(cuts(splitter(tokens.document), "a b")) > 1:
        raise TokengraftError(
            "The base splits text at spaces, so no phrase could ever be produced. Leave out --phrases."
        )
    if grow:
        _check_growth(files, tokens, base, grow)
    if join_marks and not tokens.uses_sentencepiece and is_byte_level(tokens.document):
        check_new_pattern(files)
    if gguf:
        from tokengraft.vocab.export.gguf import check_gguf

        check_gguf(tokens, joining=join_marks)


def check_new_pattern(files: Files) -> None:
    if not can_follow_file(files):
        raise TokengraftError(
            f"This base's tokenizer class ({loaded_class(files)}) would restore the old split pattern, and the generic "
            "class would lose what it does, such as add_prefix_space=True or a processor's prompts. Leave out "
            f"--join-marks. If you need none of that, name {GENERIC_CLASS} as the tokenizer_class, and the special "
            f"tokens, in the {TOKENIZER_CONFIG} of a copy of the base."
        )


def _check_files_agree(tokens: LoadedTokenizer, base: Vocabulary) -> None:
    if tokens.uses_sentencepiece:
        ordinary = [piece for i, piece in enumerate(base.pieces) if base.ordinary[i] and piece not in base.added]
        lacking = [piece for piece in ordinary if piece not in tokens.rows]
        strangers = [token for token in tokens.rows if token not in base.ids and token not in base.added]
        # Some converters rename a piece or two, as Gemma's does the tab's byte.
        if (kind := model_type(tokens.document)).lower() != base.algorithm or len(lacking) > 8:
            cause = f"it lacks {len(lacking):,} of the pieces and has {len(strangers):,} others"
            if kind.lower() != base.algorithm:
                cause = f"it is {kind}, and the .model is {base.algorithm}"
            raise TokengraftError(
                f"The base's tokenizer.json does not match its .model: {cause}. Remove the stale one, or give the "
                ".model file under another name."
            )
    for name, format in tokens.ranked.items():
        if (pattern := format.pattern(tokens.files[name])) and [pattern] != split_patterns(tokens.document):
            raise TokengraftError(
                f"The base's {JSON} and {name} have different split patterns, so its runtimes disagree already. "
                "Remove the one that the model was not trained with from a copy of the folder."
            )


def _check_growth(files: Files, tokens: LoadedTokenizer, base: Vocabulary, grow: int) -> None:
    rows, config = tokens.rows, read_json(files, CONFIG)
    loose = [token for token in [*tokens.renamed.values(), *named_tokens(files)] if token not in rows]
    # Where the class renumbers the .model, as NLLB's does, no runtime takes its ids for rows.
    is_renumbered = rows.get(base.pieces[-1], len(base.pieces) - 1) != len(base.pieces) - 1
    can_pass = base.can_grow_past_added or is_renumbered
    trailing = [token for token, i in rows.items() if i >= len(base.pieces) and not can_pass]
    if moved := loose + trailing:
        raise TokengraftError(
            f"--grow would move the base's added tokens, such as {moved[0]!r}, off their rows. {_REPLACE}"
        )
    numbering = Numbering(files, tokens.size, tokens.added)
    cause = numbering.growth_obstacle(grow)
    if "<|notimestamps|>" in rows or config.get("model_type") == "whisper":
        cause = "Whisper takes every id above <|notimestamps|> for a timestamp"
    if cause:
        raise TokengraftError(f"--grow cannot be used, since appended ids would not be text: {cause}. {_REPLACE}")
    numbering.check_growth(grow)


def disagreements(files: Files, lines: Sequence[str]) -> list[str]:
    """The lines on which the two give different pieces. Ids may differ by the base's own offset."""
    loaded = load(files)
    if not (model := loaded.model):
        return []

    def agree(ours: list[int], theirs: list[int]) -> bool:
        pieces, tokens = [model.pieces[i] for i in ours], list(map(loaded.tokenizer.id_to_token, theirs))
        # An added token has spaces where its piece has ▁.
        return pieces == list(map(model.spell, tokens)) or model.scores_alike(pieces, tokens)

    rows = zip(lines, model.encode(lines), loaded.encode(list(lines)), strict=True)
    return [line for line, ours, theirs in rows if not agree(ours, theirs)]
