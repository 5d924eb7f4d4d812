"""The numbers that a distillation goes by. docs/design.md gives the reasons for them."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class DistillConfig:
    tokens_per_row: int  # the default budget
    window: int  # tokens in one stretch of the corpus, in a short run
    rows_rate: float  # as a share of a typical value in the embeddings
    lora_rate: float  # as a share of a layer's gain, at rank 16 and before it is divided by the root of the steps

    tokens: int | None = None
    rows_only: bool = False
    max_length: int = 2048
    longest_window: int = 512  # to which a larger budget lengthens them
    batch_tokens: int | None = None  # of a step
    written: int = 64  # tokens in a text that the base writes, in a short run
    checks: int = 8
    seconds: float | None = None  # after which the steps end

    # Shares of the tokens. Windows of the corpus get the rest.
    kept_share: float = 0.2  # text on which the model is to stay as it was
    chat_share: float = 0.0  # the base's answers to the corpus's sentences
    task_share: float = 0.0
    list_share: float = 0.0  # new pieces, to be recalled
    repeat_share: float = 0.0  # sentences, likewise
    long_share: float = 0.0

    first_share: float = 0.02  # new tokens that stand alone, on top of the others
    prefix_share: float = 0.0  # of a list's pieces, whose first parts are listed too
    cut_share: float = 0.1  # of the phrases, which are read as if a prompt ended inside them

    ce_weight: float = 0.4  # of the true next token, against the teacher's distribution
    hidden_weight: float = 1.0
    first_weight: float = 4.0  # of such a lone token's states
    vector_weight: float = 56.0  # of an encoder's vector for a text, against one token's states
    stray_weight: float = 20.0
    kept_weight: float = 2.0  # of the next token's loss in kept text

    lora_rank: int = 16
    lora_skips: tuple[str, ...] = ()  # the names of layers that get none
    damped_rank: int = 16  # the main directions of the last states, along which the output rows move less


CONFIGS: dict[str, DistillConfig] = {
    "causal": DistillConfig(
        tokens_per_row=250,
        window=256,
        rows_rate=0.05,
        lora_rate=0.01,
        kept_share=0.15,
        chat_share=0.2,
        task_share=0.13,
        list_share=0.15,
        long_share=0.13,
        lora_skips=("q_proj", "k_proj"),
    ),
    # Each window gives one vector to learn from, so more of them are worth more than longer ones.
    "sentence": DistillConfig(
        tokens_per_row=200,
        window=14,
        longest_window=14,
        rows_rate=0.025,
        lora_rate=0.015,
        hidden_weight=0.5,
        lora_rank=64,
    ),
    "masked": DistillConfig(tokens_per_row=200, window=48, rows_rate=0.05, lora_rate=0.01, vector_weight=192.0),
}
# For a causal model whose new pieces are mostly phrases. It has less to learn of chat, and more of copying.
CONFIGS["phrases"] = replace(
    CONFIGS["causal"],
    tokens_per_row=400,
    rows_rate=0.03,
    chat_share=0.1,
    list_share=0.17,
    repeat_share=0.11,
    prefix_share=0.7,
)
