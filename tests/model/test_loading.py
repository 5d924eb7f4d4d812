"""transformers can fetch compiled kernels from the Hub and run them: by default, or when a config names one."""

import json

import pytest
from small_models import cut_down, llama
from support import module

torch, transformers = module("torch"), module("transformers")
from tokengraft.model.checkpoint import Checkpoint  # noqa: E402
from tokengraft.model.measuring import whole  # noqa: E402
from tokengraft.model.running import Model  # noqa: E402


@pytest.mark.parametrize("kind", ["causal", "sentence"])
@pytest.mark.parametrize("attention", [None, "kernels-community/flash-attn2", "flash_attention_2"])
def test_no_kernel_is_fetched_from_the_hub(mistral, tmp_path, monkeypatch, kind, attention):
    folder, asked = llama(tmp_path / "llama", cut_down(mistral, tmp_path / "small.model")), []
    config = json.loads((folder / "config.json").read_bytes())
    (folder / "config.json").write_text(json.dumps(config | {"attn_implementation": attention}))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)  # should the guard fail
    for name in ("kernelize", "lazy_import_flash_attention"):
        monkeypatch.setattr(transformers.modeling_utils, name, lambda *_, name=name, **__: asked.append(name))
    with whole(Checkpoint(str(folder))) as files:
        model = Model(files, kind, torch.device("cpu"), torch.float32)
    assert not asked and model.config._attn_implementation == "sdpa"
