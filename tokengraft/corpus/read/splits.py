"""The files of one split of a Hugging Face dataset, on the hub or in a folder.

`datasets` decides which files make up a split. They are then streamed like any others, each a shard of its own.
`load_dataset` is not used: it reports each use to a counting service, and hides a changed file behind its cache.
"""

from collections.abc import Collection
from typing import Any

from tokengraft.corpus.read.shards import COMPRESSED, FORMATS, HUB
from tokengraft.errors import TokengraftError
from tokengraft.settings.corpus import ReadOptions
from tokengraft.storage.hub import asking

_EXTENSIONS = [".txt", ".zip", ".tar", *FORMATS, *COMPRESSED]


def choose(offered: Collection[str], wanted: str | None, default: str | None, option: str, name: str) -> str:
    choice = wanted or (next(iter(offered)) if len(offered) == 1 else default)
    if choice is None or choice not in offered:
        problem = f"has no {wanted!r}" if wanted else "needs a choice"
        raise TokengraftError(f"The dataset {name} {problem} for {option}. It offers: {', '.join(offered)}.")
    return choice


def split_files(base: str, card: str, options: ReadOptions, name: str) -> list[str]:
    """`card` is the text of the dataset's README.md, whose header may list configurations."""
    from datasets import data_files
    from datasets.utils.metadata import MetadataConfigs
    from huggingface_hub import DatasetCard

    try:
        described: Any = DatasetCard(card, ignore_metadata_errors=True).data if card.startswith("---") else {}
        configs: Any = MetadataConfigs.from_dataset_card_data(described)
        default = configs.get_default_config_name()
    except Exception as error:  # YAML of any shape, handed to two libraries
        raise TokengraftError(f"The header of README.md in {name} is broken. Name the data files instead.") from error
    configs = configs or {"default": {}}
    config = configs[choose(configs, options.dataset_config, default, "--dataset-config", name)]
    base = f"{base}/{config.get('data_dir') or ''}".rstrip("/")
    try:
        given = config.get("data_files")
        splits = data_files.sanitize_patterns(given) if given else data_files.get_data_patterns(base)
        patterns = {str(split): patterns for split, patterns in splits.items()}
        files: set[str] = set()
        for pattern in patterns[choose(patterns, options.split, "train", "--split", name)]:
            if "://" in pattern or "::" in pattern or pattern.startswith("/") or ".." in pattern.split("/"):
                raise TokengraftError(f"README.md in {name} names files outside the dataset. Name the files instead.")
            try:
                files.update(data_files.resolve_pattern(pattern, base, _EXTENSIONS))
            except FileNotFoundError:
                if given:  # only a guessed pattern may match nothing
                    raise
    except FileNotFoundError as error:
        raise TokengraftError(f"The dataset {name} lacks its data files ({error}). Check the dataset.") from error
    if not files:
        raise TokengraftError(f"The dataset {name} has no data files in a form that holds text. Check the dataset.")
    return sorted(files)


def hub_files(repo: str, options: ReadOptions) -> list[tuple[str, int, str]]:
    """The location, size and content hash of each file, at the commit that the revision now names."""
    from huggingface_hub import HfApi, HfFileSystem

    with asking(repo, "dataset"):
        commit = HfApi().dataset_info(repo, revision=options.revision, timeout=30).sha
        fs, base = HfFileSystem(), f"{HUB}{repo}@{commit}"
        # `exists` would take a network fault for an absent file.
        described = any(str(path).endswith("/README.md") for path in fs.ls(base, detail=False))
        card = fs.cat_file(f"{base}/README.md").decode("utf-8-sig", "replace") if described else ""
        found = {url: fs.info(url) for url in split_files(base, card, options, repo)}
    return [(url, info["size"], info["blob_id"]) for url, info in found.items()]
