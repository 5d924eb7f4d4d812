"""Where llama.cpp gives other ids around added tokens, found by cutting probes its way and the tokenizer's.

It finds each token as plain text, with none of the flags of tokenizer.json, and encodes what lies between by itself.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

import regex
from tokenizers import Tokenizer

from tokengraft.errors import TokengraftError
from tokengraft.vocab.configs import added_token
from tokengraft.vocab.export.bare import bare_document, llama_scheme
from tokengraft.vocab.export.llama_cpp import Builtin
from tokengraft.vocab.load import LoadedTokenizer, load
from tokengraft.vocab.names import JSON, Files
from tokengraft.vocab.probing import splitter
from tokengraft.vocab.tokenizer_json import Document, backend

Cut = Callable[[str], list[str]]
PLACES = ("{}user", "the {} user", "a{}b", "{}\nuser", "the\n{}", "the  {}  user")
_PLAIN = ("user", " user", "\nuser")
_ALIKE = 2  # tokens to try, of those that differ only in their letters and digits


def llama_cpp_cut(tokens: LoadedTokenizer, builtin: Builtin | None, added: Collection[str]) -> Cut:
    """With special tokens parsed, as in a chat prompt. Without `builtin`, by the SentencePiece model."""
    longest_first = sorted(added, key=lambda token: -len(token.encode()))
    if builtin:
        model = tokens.tokenizer.model
        if model.ignore_merges != builtin.ignore_merges:
            edited = tokens.document["model"] | {"ignore_merges": builtin.ignore_merges}
            model = backend(tokens.document | {"model": edited}).model
        bare = Tokenizer(model)
        bare.pre_tokenizer = splitter(builtin.document).pre_tokenizer

    def cut(text: str) -> list[str]:
        if token := next((token for token in longest_first if token in text), None):
            before, _, after = text.partition(token)
            return [*cut(before), token, *cut(after)]
        if builtin:
            return bare.encode(text).tokens
        return [tokens.vocabulary.pieces[i] for i in tokens.vocabulary.encode([text])[0]]

    return cut


def _as_loaded(files: Files) -> Document:
    """The tokenizer.json with what the configs and the class change in it."""
    tokens = load(files)
    document = tokens.document
    if JSON not in files:
        with suppress(TokengraftError):  # a config renames a spare piece
            document = bare_document(files)
    if tokens.uses_sentencepiece and (scheme := llama_scheme(files)):
        metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
        document = document | {"normalizer": None, "pre_tokenizer": metaspace}
    added = {token["content"]: token for token in document.get("added_tokens") or []}
    for _, i, text, flags in tokens.declared:
        added[text] = added.get(text, added_token(i, text, special=True)) | flags
    return document | {"added_tokens": list(added.values())}


def _unlike(texts: Collection[str], document: Document) -> list[str]:
    """A few of each sort, with those that were added last first."""
    flags = {
        token["content"]: [value for key, value in sorted(token.items()) if key not in ("id", "content")]
        for token in document["added_tokens"]
    }
    sorts = defaultdict(list)
    for text in texts:
        sorts[regex.sub(r"\w+", "a", text), str(flags.get(text))].append(text)
    return [text for alike in reversed(sorts.values()) for text in alike[:_ALIKE]]


def token_notes(files: Files, theirs: Cut, added: Collection[str]) -> Iterator[str]:
    """A note for each place at which these tokens first differ, and one for the start of a text."""
    document = _as_loaded(files)
    tokenizer = backend(document)
    names = {tokenizer.token_to_id(token["content"]): token["content"] for token in document["added_tokens"]}

    def difference(text: str) -> str | None:
        ours = [names.get(i) or tokenizer.id_to_token(i) for i in tokenizer.encode(text, add_special_tokens=False).ids]
        if ours == theirs(text):
            return None
        return f"It cuts {text!r} into {theirs(text)}, and the tokenizer cuts it into {ours}."

    by_place = defaultdict(list)
    for token in _unlike(added, document):
        if place := next((place for place in PLACES if difference(place.format(token))), None):
            by_place[place].append(token)
    for place, found in by_place.items():
        yield (
            f"llama.cpp gives other ids next to added tokens such as {', '.join(map(repr, found[:3]))}. "
            f"{difference(place.format(found[0]))} To avoid that, give it ids in place of text."
        )
    if example := next(filter(None, map(difference, _PLAIN)), None):
        yield f"llama.cpp gives other ids at the start of a text. {example}"
