"""Writing added tokens so that the text around them comes back as it was."""

import re
from collections.abc import Iterator, Sequence

from tokengraft.errors import TokengraftError
from tokengraft.export.bare import llama_scheme
from tokengraft.export.configs import family
from tokengraft.graft.promises import raise_on_faults
from tokengraft.vocab.configs import Added
from tokengraft.vocab.load import Tokens
from tokengraft.vocab.names import Files
from tokengraft.vocab.probing import cuts, probes, splitter
from tokengraft.vocab.tokenizer_json import Document, is_byte_level, piece_bytes, spell_bytes, steps

# Classes that do nothing but build the tokenizer, so that the generic one can stand in for them.
_REPLACEABLE = re.compile("llama|mistral|mixtral|phi3|u?m?t5|xlm-?roberta|camembert|bert|pretrained|tokenizersbackend")


def _replace(pattern: str, content: str) -> Document:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _always_prefixes(document: Document) -> bool:
    metaspace = (step for step in steps(document.get("pre_tokenizer")) if step["type"] == "Metaspace")
    return any(
        step.get("prepend_scheme", "always") == "always" and step.get("add_prefix_space", True) for step in metaspace
    )


def _prefix_in_normalizer(document: Document) -> Document:
    """The same cuts. The normalizer runs before an added token is found, so it gives the text after one no prefix."""
    before = list(steps(document["pre_tokenizer"]))
    collapse = [_replace(r"\A\s+|\s+\z", ""), _replace(r"\s+", " ")] * any(
        s["type"] == "WhitespaceSplit" for s in before
    )
    prefix = [*collapse, {"type": "Prepend", "prepend": "▁"}, _replace(r"\A▁(?=[ ▁])", "")]
    bare = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never"}
    after = [bare | {"split": s.get("split", True)} if s["type"] == "Metaspace" else s for s in before]
    edited = document | {
        "normalizer": {"type": "Sequence", "normalizers": [*steps(document.get("normalizer")), *prefix]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [s for s in after if s["type"] != "WhitespaceSplit"]},
        "added_tokens": [token | {"normalized": False} for token in document["added_tokens"]],
    }
    old, new = splitter(document), splitter(edited)
    if changed := [text for text in probes() if cuts(old, text) != cuts(new, text)]:
        raise_on_faults({"keeping the spaces around added tokens would change other text": changed})
    return edited


def keeping_spaces(files: Files, document: Document, added: Sequence[Added]) -> tuple[Document, bool]:
    """The document with the steps that these tokens need, and whether the tokenizer's class would undo those."""
    texts, scheme = [token.text for token in added], llama_scheme(files)
    if is_byte_level(document):
        if any(step.get("add_prefix_space") for step in steps(document["pre_tokenizer"])):
            raise TokengraftError(
                "This base puts a space before the text after an added token. Set add_prefix_space to false in a copy "
                "of its tokenizer.json, or leave the tokens out."
            )
        # The decoder would take the ü of Zürich for the byte that it spells.
        misread = [text for text in texts if piece_bytes(text) != text.encode()]
        mending = [_replace(rf"\A{re.escape(text)}\z", spell_bytes(text.encode())) for text in misread]
        decoder = {"type": "Sequence", "decoders": [*mending, document["decoder"]]}
        return (document | {"decoder": decoder}, True) if misread else (document, False)

    if scheme == "always":  # what the class builds, whatever the file says
        metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
        document = document | {"normalizer": None, "pre_tokenizer": metaspace}
    if rebuilt := _always_prefixes(document):
        if (name := family(files)) and not _REPLACEABLE.match(name.lower()):
            raise TokengraftError(
                f"A {name} tokenizer would lose the spaces around an added token. Try --add-pieces for plain words."
            )
        document = _prefix_in_normalizer(document)
    if any(step["type"] == "Prepend" for step in steps(document.get("normalizer"))):
        # A token's own text is normalized too, and with a prefix it would be found only after a space.
        normalize = splitter(document).normalizer.normalize_str
        listed = "|".join(re.escape(normalize(text).removeprefix("▁")) for text in texts)
        # SentencePiece gives a prefix to a text that starts with a token, and LlamaTokenizer does not.
        unprefixed = _replace(rf"\A▁(?=(?:{listed})" + (")" if scheme == "first" else r"\z)"), "")
        document = document | {
            "normalizer": {"type": "Sequence", "normalizers": [*steps(document["normalizer"]), unprefixed]},
            "added_tokens": [
                t | {"normalized": True} if t["content"] in texts else t for t in document["added_tokens"]
            ],
        }
    return document, rebuilt


def check_added(base: Tokens, result: Tokens, added: Sequence[Added]) -> None:
    """Each token is found whole, and text around it comes back wherever it did with the base."""
    lost, garbled = [], []
    for token in added:
        for text in (f"zq {token.text} qz", f"({token.text}), qz", f"{token.text} qz"):
            old, new = (one.tokenizer.encode(text, add_special_tokens=False).ids for one in (base, result))
            lost += [text] * (result.rows[token.text] not in new)
            if base.tokenizer.decode(old, False) == text != result.tokenizer.decode(new, False):
                garbled.append(text)
    faults = {"added tokens are not found": lost, "text around added tokens decodes differently": garbled}
    raise_on_faults({fault: texts for fault, texts in faults.items() if texts})


def added_notes(base: Tokens) -> Iterator[str]:
    for name, format in base.ranked.items():
        if format.pattern(base.files[name]):
            yield f"{name} has the added tokens by name, but mistral-common never looks for such tokens in text."
        else:
            yield f"{name} cannot hold added tokens. Give tiktoken those in tokenizer.json as its special_tokens."
