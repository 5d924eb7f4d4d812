"""A base for each tokenizer class, as it is published."""

import json
import shutil

from grafting import hub_file, proto
from small_models import TEMPLATE, XLMR

from tokengraft import Tokenizer
from tokengraft.vocab.source import fetch_tokenizer


def from_hub(repo, folder):
    folder.mkdir()
    for name, content in fetch_tokenizer(repo).items():
        if "/" not in name:
            (folder / name).write_bytes(content)
    return folder


def configured(folder, model_type, **config):
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": TEMPLATE}))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return folder


def llama_class(model, folder, *, with_json, **config):
    """With a tokenizer.json it is like Mistral v0.1, whose normalizer adds the prefix."""
    folder.mkdir()
    if with_json:
        Tokenizer.load(model).save(folder)
    shutil.copy(model, folder / "tokenizer.model")
    return configured(folder, "llama", tokenizer_class="LlamaTokenizer", **config)


def fairseq(folder, name, model_type, bpe=None):
    """XLM-R's commonest pieces, or those of a BPE model, in the layout that XLM-R, mBART and NLLB share."""
    import transformers
    from transformers.convert_slow_tokenizer import generate_merges

    model = proto(bpe or hub_file(XLMR, "sentencepiece.bpe.model"))
    kept = [
        entry
        for i, entry in enumerate(model.pieces)
        if entry.type != entry.BYTE and (i < 5000 or (len(entry.piece) == 1 and entry.piece < "\u0700"))
    ]
    small = type(model)(trainer_spec=model.trainer_spec, normalizer_spec=model.normalizer_spec, pieces=kept)
    small.trainer_spec.byte_fallback = False
    scored = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")] + [(e.piece, e.score) for e in kept[3:]]
    if name.startswith("MBart"):
        codes = __import__(getattr(transformers, name).__module__, fromlist=["_"]).FAIRSEQ_LANGUAGE_CODES
        scored += [(code, 0.0) for code in codes]
    options = {"vocab": scored, "_spm_precompiled_charsmap": model.normalizer_spec.precompiled_charsmap or None}
    if bpe:
        options["vocab"] = {piece: i for i, (piece, _) in enumerate(scored)}
        options["merges"] = generate_merges(options["vocab"], dict(scored))
    folder.mkdir()
    getattr(transformers, name)(**options).backend_tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "sentencepiece.bpe.model").write_bytes(small.SerializeToString())
    return configured(folder, model_type, tokenizer_class=name)
