"""How many tokens' activations a device can hold at once, and recomputing them where one example has more."""

from transformers.modeling_layers import GradientCheckpointingLayer

from tokengraft.model.kinds import available_memory
from tokengraft.model.running import Model

_CPU_PASS = 512  # more are no quicker there
_VALUES_PER_WIDTH = 23  # that a layer keeps for each token, in units of the model's width
_CHECKPOINTED = 6  # the same with checkpointing: its input, and the hidden states of both models
_BYTES_PER_SCORE = 8  # of attention without a fused kernel, which keeps one for each head and pair of tokens
_SHARE = 0.5  # of the memory beside the weights. The rest is for what is trained, and for logits


def fit_passes(model: Model, longest: int) -> int:
    """The tokens of one pass. It turns on gradient checkpointing if the longest example needs it."""
    on_gpu = model.device.type == "cuda"
    room = _SHARE * (model.spare_memory if on_gpu else available_memory())
    layers, width = model.config.num_hidden_layers, model.config.hidden_size * model.dtype.itemsize
    layer = width * _VALUES_PER_WIDTH
    if model.config._attn_implementation == "eager":
        layer += getattr(model.config, "num_attention_heads", 0) * longest * _BYTES_PER_SCORE
    tokens = int(room / (layers * layer))
    if tokens < longest and model.network.supports_gradient_checkpointing:
        checkpoint_layers(model)
        tokens = int(room / (width * layers * _CHECKPOINTED + layer))
    if not on_gpu:
        return _CPU_PASS
    model.batch_tokens = max(model.batch_tokens, tokens)
    return tokens


def checkpoint_layers(model: Model) -> None:
    """transformers checkpoints a layer only in training mode. Its parts stay out of it, and so without dropout."""
    network = model.network
    enable = getattr(network, "activation_checkpointing_enable", None) or network.gradient_checkpointing_enable  # 5.0
    enable({"use_reentrant": False})
    network.disable_input_require_grads()
    for layer in network.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.training = True
            for name, value in vars(layer).items():
                if "dropout" in name and isinstance(value, float):
                    setattr(layer, name, 0.0)
