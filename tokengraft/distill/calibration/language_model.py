"""A causal model in torch, of which only some embedding rows ever change."""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from tokengraft.errors import TokengraftError
from tokengraft.model.generation import TOP_K
from tokengraft.model.loading import quiet
from tokengraft.progress import working
from tokengraft.vocab.load import LoadedTokenizer
from tokengraft.vocab.names import JSON

Window = list[int]  # a start token, then the tokens to predict
_WINDOW = 256
_BATCH_TOKENS = 512
# Processors are quickest in float32, which would take too much memory for a larger model.
_WIDEN_UP_TO = 4 * 2**30


class Batch(NamedTuple):
    windows: list[Window]
    real: torch.Tensor  # which places of the padded batch the next two are of
    logits: torch.Tensor
    targets: torch.Tensor


def _line_break(tokens: LoadedTokenizer) -> int | None:
    """Where the tokenizer adds no start token, the config's may open a chat turn, and a role's name must follow it."""
    if tokens.model_file or JSON not in tokens.files or tokens.tokenizer.encode("").ids:
        return None
    (ids,) = tokens.encode(["\n"])
    return ids[0] if len(ids) == 1 else None


class LanguageModel:
    def __init__(self, files: Mapping[str, Path], tokens: LoadedTokenizer) -> None:
        self.tokens, self.device = tokens, "cuda" if torch.cuda.is_available() else "cpu"
        widen = self.device == "cpu" and sum(path.stat().st_size for path in files.values()) <= _WIDEN_UP_TO
        with tempfile.TemporaryDirectory(prefix="tokengraft-") as folder, quiet(), working("Loading the model"):
            for name, path in files.items():
                if "/" not in name:
                    Path(folder, name).symlink_to(path.absolute())
            try:
                model, found = AutoModelForCausalLM.from_pretrained(
                    folder,
                    dtype=torch.float32 if widen else "auto",
                    use_safetensors=True,
                    trust_remote_code=False,
                    output_loading_info=True,
                )
            except (ValueError, OSError, RuntimeError, ImportError) as error:
                cause = "it needs code of its own" if "trust_remote_code" in str(error) else str(error).split("\n")[0]
                raise TokengraftError(
                    f"transformers cannot load this model to calibrate it: {cause}. Use --weights alone."
                ) from error
        if found["missing_keys"]:
            raise TokengraftError(
                f"The checkpoint lacks {min(found['missing_keys'])}, so it cannot be calibrated. Use --weights alone."
            )
        self.model = model.to(self.device).eval().requires_grad_(False)
        self.embedding, self.head = model.get_input_embeddings(), model.get_output_embeddings()
        self.matrices = {"input": self.embedding.weight, "output": self.head.weight}
        config = model.config.get_text_config()
        self._cap = getattr(config, "final_logit_softcapping", None)
        self.window = min(_WINDOW, getattr(config, "max_position_embeddings", None) or _WINDOW)
        self.ends = set(torch.tensor(getattr(config, "eos_token_id", None) or []).flatten().tolist())
        starts = (getattr(config, f"{role}_token_id", None) for role in ("bos", "eos", "pad"))
        self.start = next((i for i in (_line_break(tokens), *starts) if isinstance(i, int) and i < tokens.size), 0)

    def windows(self, lines: Sequence[str]) -> list[Window]:
        step = self.window - 1
        encoded = self.tokens.encode(list(lines))
        return [[self.start, *ids[at : at + step]] for ids in encoded for at in range(0, len(ids), step)]

    def predict(self, windows: Sequence[Window]) -> Iterator[Batch]:
        waiting = sorted(windows, key=len, reverse=True)
        while waiting:
            width = len(waiting[0])
            count = max(1, _BATCH_TOKENS // width)
            batch, waiting = waiting[:count], waiting[count:]
            ids = torch.tensor([window + [-1] * (width - len(window)) for window in batch], device=self.device)
            real = ids[:, 1:] >= 0
            # Padding comes last, where a causal model's earlier places cannot see it.
            logits = self.model(input_ids=ids[:, :-1].clamp(min=0), use_cache=False).logits
            yield Batch(batch, real, logits[real].float(), ids[:, 1:][real])

    def capped(self, logits: torch.Tensor) -> torch.Tensor:
        return self._cap * torch.tanh(logits / self._cap) if self._cap else logits

    @torch.no_grad()
    def logit_scale(self) -> float:
        """Some models multiply what their head gives, each under another name in its config."""
        seen = []
        with self.head.register_forward_hook(lambda _, given, made: seen.append(made[0].float().clone())):
            logits = next(self.predict([[self.start, self.start]])).logits
        uncapped = self._cap * torch.atanh(logits / self._cap) if self._cap else logits
        return float((uncapped / seen[0]).nanmedian())

    @torch.no_grad()
    def continuations(self, prompts: Sequence[str], tokens: int) -> list[str]:
        """Sampled from the likeliest tokens, the same each time. A small model's greedy text only repeats itself."""
        rows = [
            window[-self.window // 2 :] for window in ([self.start, *ids] for ids in self.tokens.encode([*prompts]))
        ]
        width = max(map(len, rows))
        ids = torch.tensor([[-1] * (width - len(row)) + row for row in rows], device=self.device)
        with torch.random.fork_rng(), quiet(), working("Generating samples"):
            torch.manual_seed(0)
            self.model.generation_config = GenerationConfig(
                do_sample=True, top_k=TOP_K, max_new_tokens=min(tokens, self.window // 2), pad_token_id=self.start
            )
            made = self.model.generate(ids.clamp(min=0), attention_mask=(ids >= 0).long())[:, width:].tolist()
        # A decoder may strip the space that starts a text, so each is decoded after its prompt.
        decode = self.tokens.tokenizer.decode
        texts = (takewhile(lambda i: i not in self.ends, more) for more in made)
        whole = (decode([*row, *text]) for row, text in zip(rows, texts, strict=True))
        return [text[len(decode(row)) :] for row, text in zip(rows, whole, strict=True)]

    @torch.no_grad()
    def bits_per_byte(self, lines: Sequence[str]) -> float:
        """Unlike a loss for each token, this compares across tokenizers."""
        windows, nats = self.windows(lines), 0.0
        with working("Measuring bits per byte", sum(len(window) - 1 for window in windows)) as advance:
            for _, _, logits, targets in self.predict(windows):
                nats += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
                advance(len(targets))
        return nats / math.log(2) / sum(len(line.encode()) for line in lines)
