"""What a user has trained or converted in a result's folder. It cannot be made again, and must keep its tokenizer."""

import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from tokengraft.errors import TokengraftError
from tokengraft.output.ownership import OURS, REPORT, Digests
from tokengraft.storage import folders
from tokengraft.storage.store import digest_at
from tokengraft.vocab.names import ADDED_TOKENS, JSON, MODEL_NAMES, TEKKEN, VOCAB, is_weights
from tokengraft.vocab.source import ModelFolder

_VOCABULARIES = {JSON, TEKKEN, VOCAB, *MODEL_NAMES, "vocab.json", "merges.txt", ADDED_TOKENS, "tokenizer.gguf"}
_REMEDY = "Move it away, or choose another output folder."


def _is_model(name: str) -> bool:
    path = PurePosixPath(name)
    if path.suffix in (".bin", ".npz", ".pb", ".pkl"):  # these may hold anything, as training_args.bin does
        return re.search("model|weights|adapter", path.name) is not None
    return is_weights(name) and path.suffix != ".json" and name not in _VOCABULARIES


def _is_adapter(name: str) -> bool:
    return PurePosixPath(name).name.startswith("adapter_model.")


def _users_models(target: str, earlier: Collection[str]) -> tuple[list[str], list[str]]:
    """The weights that the user added and that rely on the result, and their copies of its vocabulary.

    A subfolder with a tokenizer of its own needs nothing of the result, unless it holds only an adapter.
    """
    names = [name for name in ModelFolder(target).sizes if name not in earlier and not name.startswith(OURS)]
    paths = map(PurePosixPath, names)
    apart = tuple(f"{path.parent}/" for path in paths if path.name in _VOCABULARIES)
    models = [name for name in filter(_is_model, names) if _is_adapter(name) or not name.startswith(apart)]
    return models, [name for name in names if name in _VOCABULARIES]


def _not_ours(target: str, name: str) -> TokengraftError:
    return TokengraftError(f"{target}/{name} is not a file that tokengraft wrote. {_REMEDY}")


def _refuse_other_weights(target: str, models: Iterable[str]) -> None:
    """transformers would load the new weights in place of the user's, or put the user's adapter on them."""
    for name in models:
        if _is_adapter(name) or ("/" not in name and not name.endswith((".gguf", ".onnx"))):
            raise TokengraftError(
                f"{target}/{name} is not a file that tokengraft wrote, and this run would put other weights there. "
                + _REMEDY
            )


def check_beside_no_model(location: str) -> None:
    """Refuse to write one file under a name that a model in the same folder would take for its tokenizer."""
    folder, _, name = location.rpartition("/")
    if name in _VOCABULARIES and (models := list(filter(_is_model, folders.names(folder or "/")))):
        raise TokengraftError(f"{location} would become the tokenizer of {models[0]}. Choose another folder or name.")


def check_room_for_weights(target: str, earlier: Digests) -> None:
    """What `files_to_spare` would refuse of any new weights, for a run that has hours of work before it."""
    if earlier:
        _refuse_other_weights(target, _users_models(target, earlier)[0])
    for name in filter(_is_model, earlier):
        if earlier[name] and digest_at(f"{target}/{name}") not in (earlier[name], None):
            raise _not_ours(target, name)


def files_to_spare(target: str, digests: Digests, earlier: Digests) -> set[str]:
    """Refuse to replace `earlier` by `digests` where that would destroy a user's file, or part a model from its own.

    Returns the earlier files that must stay as they are: those that were saved over together with the user's model.
    """
    changing = set()
    present = {name: digest_at(f"{target}/{name}") for name in sorted({*digests, *earlier} - {REPORT})}
    for name, found in present.items():
        if found and name not in earlier and found != digests[name]:
            raise _not_ours(target, name)
        if found and _is_model(name) and earlier.get(name) and found not in (earlier[name], digests.get(name)):
            raise _not_ours(target, name)
        if digests.get(name) not in (earlier.get(name, ""), found):
            changing.add(name)
    if not any(present.values()):
        return set()
    models, copies = _users_models(target, {*earlier, *digests})
    if (models or copies) and not changing.isdisjoint(_VOCABULARIES & earlier.keys() - {"tokenizer.gguf"}):
        raise TokengraftError(
            f"{target}/{(models or copies)[0]} is not a file that tokengraft wrote, and goes with the tokenizer that "
            f"this run would replace. {_REMEDY}"
        )
    if any(map(_is_model, changing)):
        _refuse_other_weights(target, models)
    edited = {name for name, found in present.items() if found and earlier.get(name, "") not in (found, "")}
    return edited if models else set()
