"""What each step of a tokenizer makes of a text."""

from typing import Any

from tokenizers import Encoding, Tokenizer, models


def _steps_before_the_model(tokenizer: Tokenizer, text: str, *, split: bool) -> Encoding:
    """The stretches that the model is given, and the added tokens between them, with offsets into the text itself.

    A Unigram model that knows nothing hands each stretch back whole, as an unknown token that keeps its text.
    """
    probe = Tokenizer(models.Unigram([("\0unknown\0", 0.0)], unk_id=0))
    probe.normalizer, probe.pre_tokenizer = tokenizer.normalizer, tokenizer.pre_tokenizer if split else None
    probe.add_tokens(list(tokenizer.get_added_tokens_decoder().values()))
    probe.encode_special_tokens = tokenizer.encode_special_tokens
    return probe.encode(text)


def steps_of(tokenizer: Tokenizer, text: str) -> dict[str, Any]:
    """Offsets count characters of `text`. A piece that the template adds has none."""
    encoded, words = tokenizer.encode(text), _steps_before_the_model(tokenizer, text, split=True)
    offsets = [
        None if added else span for added, span in zip(encoded.special_tokens_mask, encoded.offsets, strict=True)
    ]
    return {
        "text": text,
        "normalized": "".join(_steps_before_the_model(tokenizer, text, split=False).tokens),
        "pre_tokens": [{"text": word, "offsets": span} for word, span in zip(words.tokens, words.offsets, strict=True)],
        "pieces": list(map(tokenizer.id_to_token, encoded.ids)),
        "ids": encoded.ids,
        "offsets": offsets,
        "decoded": tokenizer.decode(
            [i for i, span in zip(encoded.ids, offsets, strict=True) if span], skip_special_tokens=False
        ),
    }
