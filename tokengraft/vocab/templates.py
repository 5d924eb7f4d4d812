"""Chat templates, in each of the places where transformers has kept them."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from tokengraft.errors import TokengraftError
from tokengraft.vocab.names import TEMPLATE, TEMPLATES, TOKENIZER_CONFIG
from tokengraft.vocab.tokenizer_json import read_json

# A model whose text ends with one of these was tuned to chat. Its untuned base ends text with another token.
_TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<end_of_turn>", "<|end|>", "<|END_OF_TURN_TOKEN|>")


def template_file(name: str) -> str:
    return TEMPLATE if name == "default" else f"{TEMPLATES}/{name}.jinja"


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def chat_templates(files: Mapping[str, bytes]) -> dict[str, str]:
    """The templates by name. Files of their own win over the configs, as in transformers."""
    templates = {
        "default" if name == TEMPLATE else PurePosixPath(name).stem: _text(content)
        for name, content in files.items()
        if name == TEMPLATE or name.startswith(f"{TEMPLATES}/")
    }
    try:
        for name in (TOKENIZER_CONFIG, "chat_template.json"):
            if not templates and (inline := read_json(files, name).get("chat_template")):
                listed = [{"name": "default", "template": inline}] if isinstance(inline, str) else inline
                templates = {one["name"]: one["template"] for one in listed} if isinstance(listed, list) else listed
        # A name becomes a file's when a template is restored.
        return {re.sub(r"[^\w-]", "_", name): text for name, text in templates.items() if text.strip()}
    except (LookupError, TypeError, AttributeError) as error:
        raise TokengraftError("The chat_template setting is damaged. Give it a string, or remove it.") from error


def turn_end(files: Mapping[str, bytes]) -> str | None:
    """The end-of-text token, if it shows that this is a chat model."""
    eos = read_json(files, TOKENIZER_CONFIG).get("eos_token")
    text = eos.get("content") if isinstance(eos, dict) else eos
    return text if text in _TURN_ENDS else None
