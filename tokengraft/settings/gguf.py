"""What to write for llama.cpp."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class GgufSettings(BaseModel):
    """A tokenizer or a causal model, as a file for llama.cpp."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    folder: str = Field(min_length=1, description="A result, or any model's folder, hub id or s3:// URL.")
    output: str = Field(min_length=1, description="The .gguf file to write.")
    model: bool = Field(False, description="Write the whole model, and not only its vocabulary.")
    llama_cpp: str | None = Field(None, description="The folder of convert_hf_to_gguf.py. By default it is on PATH.")
    outtype: Literal["f32", "f16", "bf16", "q8_0"] | None = Field(
        None, description="The type of the tensors. By default, the converter chooses."
    )

    @model_validator(mode="after")
    def _for_a_model(self) -> Self:
        if (self.llama_cpp or self.outtype) and not self.model:
            raise ValueError("--llama-cpp and --outtype are for the whole model. Add --model.")
        return self
