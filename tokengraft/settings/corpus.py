"""How a corpus is read, and how it is counted."""

import codecs
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class ReadOptions(BaseModel):
    """How to get text out of a source."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    text_column: str | None = Field(None, description="The column that holds the text, where it is not obvious.")
    encoding: str = Field("utf-8", description="The encoding of text, CSV and JSON files.")
    data_format: Literal["text", "json", "csv", "tsv"] | None = Field(
        None, description="The format of files whose suffix does not tell it. `json` includes JSON Lines."
    )
    dataset_config: str | None = Field(None, description="The configuration of a hub dataset.")
    split: str | None = Field(None, description="The split of a dataset. By default 'train', or the only one.")
    revision: str | None = Field(None, description="The branch, tag or commit of a hub dataset.")

    @field_validator("encoding")
    @classmethod
    def _canonical(cls, name: str) -> str:
        try:
            "".encode(name)  # refuses codecs such as zlib, which are not text encodings
            return codecs.lookup(name).name.removesuffix("-sig")
        except (LookupError, UnicodeError):
            raise ValueError("no such text encoding. Examples are utf-8, utf-16, cp1256 and shift_jis") from None


class CountOptions(BaseModel):
    """What is kept of the counted words."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    min_character_count: int = Field(3, ge=1, description="A character seen fewer times than this is never learnt.")
    max_distinct_words: int = Field(
        2_000_000, ge=100, description="Past this many distinct words, runs are cut and the rarest words pruned."
    )
    cut_rare_bigrams: bool = Field(False, description="Cut runs of unspaced scripts (Thai, Chinese) at rare pairs.")
    top_bigrams: int = Field(100_000, ge=1, description="How many character pairs may count as frequent.")
    min_bigram_count: int = Field(16, ge=1, description="A pair seen fewer times than this is rare.")
    script_boundary: Literal["keep", "split"] = Field(
        "keep",
        description="Whether bigram cutting keeps or splits the boundary between an unspaced script and another.",
    )
