"""A model in torch: its hidden states for rows of ids, and its logits for a few states at a time."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, NamedTuple

import torch

from tokengraft.model.chat import ChatFormat
from tokengraft.model.kinds import Folder, Kind, UnloadableError, is_lack_of_memory, tokens_in
from tokengraft.model.loading import load_network
from tokengraft.model.text import Preprocessing, TextEncoder, special_token
from tokengraft.vocab.names import JSON
from tokengraft.vocab.tokenizer_json import read_json

_PADDING, _GPU_PADDING = 48, 1024  # tokens in a batch, which cost about as much as another call to the model
BATCH_TOKENS = 1024
_WITHOUT_GRADIENT = 4  # times as many tokens fit
_LOGITS = {"cpu": 2**24, "cuda": 2**25}  # held at a time


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Without the instructions, bfloat16 products take ten times as long as float32 ones."""
    if device.type == "cuda":
        has_them = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_them = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_them else torch.float32


def on_device(values: Sequence[Any], device: torch.device, dtype: torch.dtype = torch.long) -> torch.Tensor:
    """Sent without waiting for the work that the device has been given."""
    return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)


class States(NamedTuple):
    """The first two have a row for each token, with the texts laid end to end."""

    last: torch.Tensor  # what the head reads, or an encoder's output
    layers: list[torch.Tensor]
    vectors: torch.Tensor  # of each text, for an encoder


def batches(
    rows: Sequence[Sequence[int]], tokens: int = BATCH_TOKENS, padding: int | None = _PADDING
) -> Iterator[list[int]]:
    """The numbers of rows that are alike enough in length to be padded to one. Packed rows have no `padding`."""
    batch: list[int] = []
    real = 0
    for n in sorted(range(len(rows)), key=lambda n: -len(rows[n])):
        real += len(rows[n])
        if batch:
            padded = len(rows[batch[0]]) * (len(batch) + 1)
            if real > tokens or (padding is not None and (padded > tokens or padded - real > padding)):
                yield batch
                batch, real = [], len(rows[n])
        batch.append(n)
    yield batch


def packed(rows: Sequence[Sequence[int]], batch: Sequence[int]) -> list[list[int]]:
    """The batch's rows, laid end to end in a few lines of about one length. Attention costs the square of that."""
    sizes = [0] * (sum(len(rows[n]) for n in batch) // len(rows[batch[0]]))
    lines: list[list[int]] = [[] for _ in sizes]
    for n in batch:
        shortest = sizes.index(min(sizes))
        lines[shortest].append(n)
        sizes[shortest] += len(rows[n])
    return lines


class Model:
    def __init__(
        self, files: Folder, kind: Kind, device: torch.device, dtype: torch.dtype, sharded: bool = False
    ) -> None:
        self.kind, self.device, self.dtype, self.is_sharded = kind, device, dtype, sharded
        if device.type == "cuda":  # cuDNN builds attention anew for each length, and no two batches share one
            torch.backends.cuda.enable_cudnn_sdp(False)
        self.batch_tokens, self.padding = BATCH_TOKENS, _GPU_PADDING if device.type == "cuda" else _PADDING
        self.packs = False  # whether texts share a line of a batch. A GPU spends more on a call than on its tokens
        self.files = {name: content for name, content in files.items() if isinstance(content, bytes)}
        self.tokens = tokens_in(files)
        self.text, self.preprocessing = TextEncoder(self.tokens), Preprocessing(files)
        self.network, self.pooling, self.limit = load_network(files, kind, device, dtype, sharded)
        self.head: Any = None if kind == "sentence" else self.network.get_output_embeddings()
        self.config = self.network.config.get_text_config()
        caps = (getattr(self.config, name, None) for name in ("final_logit_softcapping", "output_logit_soft_cap"))
        self._cap, self.scale = next(filter(None, caps), None), 1.0
        if self.head is not None:
            self._find_logit_scale()
        self.packs = device.type == "cuda" and self.can_pack()

    @cached_property
    def start(self) -> list[int]:
        """What a causal model's text follows: the start token, or a line break where the tokenizer adds none.

        There the config's start token may open a chat turn, and the name of a role must follow it.
        """
        if before := self.text.specials[0]:
            return before
        (newline,) = self.tokens.encode(["\n"])
        if JSON in self.files and not self.tokens.model_file and len(newline) == 1:
            return newline
        named = (getattr(self.config, f"{role}_token_id", None) for role in ("bos", "eos", "pad"))
        return [next((i for i in named if isinstance(i, int) and i < self.tokens.size), 0)]

    def special_token(self, role: str) -> str | None:
        """Many configs leave BERT's and RoBERTa's mask token to the tokenizer's class."""
        usual = (name for name in ("[MASK]", "<mask>") if role == "mask" and name in self.tokens.rows)
        return special_token(self.files, role) or next(usual, None)

    @cached_property
    def chat(self) -> ChatFormat:
        return ChatFormat.of(self.files)

    def chat_prompts(self, questions: Sequence[str]) -> list[str]:
        """Each in the model's chat template, up to the answer. Without a template they are plain text."""
        return list(map(self.chat.prompt, questions))

    @cached_property
    def stop_ids(self) -> set[int]:
        """All that end an answer. A turn's end may be named in the generation config alone, or beside a text config."""
        generation = read_json(self.files, "generation_config.json").get("eos_token_id")
        named = [generation, self.tokens.rows.get(self.special_token("eos") or "")]
        named += [getattr(config, "eos_token_id", None) for config in (self.config, self.network.config)]
        return {i for ids in named if ids is not None for i in ([ids] if isinstance(ids, int) else ids)}

    def opening(self, text: str) -> list[int]:
        """The ids before a causal model's text. A chat template brings its own."""
        listed = self.tokens.tokenizer.get_added_tokens_decoder().values()
        return [] if text.startswith(tuple(token.content for token in listed if token.special)) else self.start

    def states(self, rows: Sequence[list[int]], layers: Sequence[int] = (), prompt_length: int = 0) -> States:
        """No logits are computed. `layers` count from the embeddings, which are 0. Some poolings skip a prompt."""
        found: list[list[torch.Tensor]] = []
        starts: dict[int, int] = {}  # of each row, among the places of all the padded batches
        count = 0
        for batch in batches(rows, *self._limits()):
            lines = packed(rows, batch) if self.packs else [[n] for n in batch]
            last, hidden, vectors = self._run([[rows[n] for n in line] for line in lines], bool(layers), prompt_length)
            inner = [hidden[min(layer, len(hidden) - 1)] for layer in layers]
            # Gemma 3n stacks several streams, of which the first is the main one. Others put theirs after the place.
            inner = [
                state[0] if state.shape[1:] == last.shape and state.dim() > 3 else state.flatten(2) for state in inner
            ]
            found.append([vectors, *(state.flatten(0, 1) for state in (last, *inner))])
            for line in lines:
                starts |= zip(line, accumulate((len(rows[n]) for n in line), initial=count), strict=False)
                count += last.shape[1]
        vectors, *padded = map(torch.cat, zip(*found, strict=True))
        # A slice for each row would cost each a gradient as large as the whole batch's.
        places = [at for n, row in enumerate(rows) for at in range(starts[n], starts[n] + len(row))]
        real = on_device(places, self.device)
        last, *inner = (state.index_select(0, real) for state in padded)
        return States(last, inner, vectors[on_device(list(starts), self.device).argsort()])

    def _limits(self) -> tuple[int, int | None]:
        """A batch's tokens and padding."""
        if self.is_sharded:  # processes that share the layers must call them equally often
            return sys.maxsize, None
        if self.packs:
            return self.batch_tokens * (1 if torch.is_grad_enabled() else _WITHOUT_GRADIENT), None
        return self.batch_tokens, self.padding

    @torch.no_grad()
    def can_pack(self) -> bool:
        """Whether a text's states are its own, whatever is before it in its line. A recurrent layer's are not."""
        if self.kind != "causal" or self.config._attn_implementation != "sdpa":
            return False
        text, others = list(range(4, 8)), [list(range(8, 16)), list(range(16, 24))]
        try:
            both = (self._run([[other, text], [text, other]], False, 0)[0] for other in others)
            first, second = (states[0, -len(text) :].float() for states in both)
        except (IndexError, RuntimeError, ValueError, TypeError):
            return False
        alone = self._run([[text]], False, 0)[0][0].float()
        return bool(first.equal(second) and (first - alone).norm() < 0.05 * alone.norm())

    def _run(
        self, lines: Sequence[list[list[int]]], inner: bool, prompt_length: int
    ) -> tuple[torch.Tensor, Any, torch.Tensor]:
        width = max(sum(map(len, line)) for line in lines)
        padded = [[*line, [-1] * (width - sum(map(len, line)))] for line in lines]
        ids = on_device([list(chain(*line)) for line in padded], self.device)
        mask, read = (ids >= 0).long(), []

        def skip_head(_: Any, given: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor]:
            read.append(given[0])
            return (given[0][:, :0],)

        # Padding comes last, where a causal model's tokens cannot see it.
        options: dict[str, Any] = {"use_cache": False} if self.kind == "causal" else {"attention_mask": mask}
        if any(len(line) > 1 for line in lines):  # transformers keeps texts apart where their places start again
            places = [[at for row in line for at in range(len(row))] for line in padded]
            options["position_ids"] = on_device(places, self.device)
        with ExitStack() as stack:
            stack.enter_context(self.autocast())
            if self.head is not None:
                stack.enter_context(self.head.register_forward_pre_hook(skip_head))
            hidden = inner or self.kind == "masked"
            output = self.network(input_ids=ids.clamp(min=0), output_hidden_states=hidden, **options)
        if self.kind == "causal":
            return read[0], output.hidden_states, read[0].new_empty(sum(map(len, lines)), 0)
        if self.kind == "masked":
            total = (output.hidden_states[-1].float() * mask[..., None]).sum(1)
            return read[0], output.hidden_states, total / mask.sum(1, keepdim=True)
        features = {"token_embeddings": output.last_hidden_state.float(), "attention_mask": mask}
        features |= {"prompt_length": prompt_length} if prompt_length else {}
        for module in self.pooling:
            features = module(features)
        return output.last_hidden_state, output.hidden_states, features["sentence_embedding"]

    @cached_property
    def spare_memory(self) -> float:
        """Of a GPU, beside the weights. Not what is free at the moment, so that a resumed run does the same."""
        weights = sum((one.to_local() if hasattr(one, "to_local") else one).nbytes for one in self.network.parameters())
        total = torch.cuda.get_device_properties(self.device).total_memory
        return total * torch.cuda.get_per_process_memory_fraction(self.device.index) - weights

    def autocast(self) -> Any:
        """What is trained is held in float32, and takes part in the model's own type."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """The block draws the same each time, and leaves the random state of the CPU and this device as it was."""
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield

    def chunks(self, count: int) -> Iterator[slice]:
        """Of `count` places, as many at a time as may have logits for the whole vocabulary."""
        size = max(1, _LOGITS[self.device.type] // max(self.tokens.size, len(self.head.weight)))
        return (slice(at, at + size) for at in range(0, count, size))

    def logits(self, last: torch.Tensor) -> torch.Tensor:
        with self.autocast():
            logits = self.head(last).float()
        if self.scale != 1:
            logits = logits * self.scale
        return self.capped(logits)

    def capped(self, logits: torch.Tensor) -> torch.Tensor:
        return self._cap * torch.tanh(logits / self._cap) if self._cap else logits

    @torch.no_grad()
    def _find_logit_scale(self) -> None:
        """Some models multiply what their head gives, each under another name in its config."""
        row, name = list(range(4, 8)), type(self.network).__name__
        try:
            with self.autocast():
                options = {"use_cache": False} if self.kind == "causal" else {}
                whole = self.network(input_ids=torch.tensor([row], device=self.device), **options).logits[0].float()
            cap, self._cap = self._cap, None
            last = self.states([row]).last
            uncapped = cap * torch.atanh(whole / cap) if cap else whole
            scale = float((uncapped / self.logits(last)).nanmedian())
        except (IndexError, RuntimeError, AttributeError, ValueError, TypeError) as error:
            if is_lack_of_memory(error):
                raise
            raise UnloadableError(f"{name} does not make its logits with one linear head") from error
        if not whole.isfinite().all():
            raise UnloadableError("its outputs are not finite")
        self._cap, self.scale = cap, 1.0 if abs(scale - 1) < 0.01 else scale
        if (self.logits(last).softmax(1) - whole.softmax(1)).abs().sum(1).max() > 0.1:
            raise UnloadableError(f"{name} changes its logits after its head")
