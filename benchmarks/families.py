"""Every causal and image-text model type that transformers lists, with a tiny random model of each.

Each must be distilled, or be refused by the check that comes before any work.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from tokenizers import ByteLevelBPETokenizer

from tokengraft.distill import distilling
from tokengraft.distill.data import Text
from tokengraft.distill.distilling import Setup
from tokengraft.errors import TokengraftError
from tokengraft.model.checkpoint import Checkpoint
from tokengraft.model.kinds import check_checkpoint
from tokengraft.model.loading import quiet
from tokengraft.model.rows import initialized

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "tests"))
from tiny_configs import CLASSES, tiny_model  # noqa: E402

LINES = (ROOT / "examples/arabic.txt").read_text(encoding="utf-8").splitlines()
PIECES, NEW = 410, 20


def tokenizer(pieces: int, rows: int = 0) -> bytes:
    """Up to `rows`, the ids hold pieces that no text uses."""
    made = ByteLevelBPETokenizer()
    made.train_from_iterator(LINES, pieces, show_progress=False, special_tokens=["<pad>", "<s>", "</s>", "<image>"])
    document = json.loads(made.to_str())
    document["model"]["vocab"] |= {f"spare{i}": i for i in range(pieces, rows)}
    return json.dumps(document).encode()


def distil(checkpoint: Checkpoint, folder: Path) -> None:
    """The written model must load, and give the trained one's logits. Packing, as on a GPU, must change no state."""
    files = checkpoint.files | {"tokenizer.json": tokenizer(PIECES + NEW)}
    with initialized(checkpoint, files) as start, checkpoint.local() as paths:
        setup = Setup(checkpoint, paths, files, start.files, Text(LINES), tokens=150, window=8, checks=1, lora_rate=0.2)
        training = setup.training()
        training.held_out = training.held_out[0][:2], []
        training._step()
        (out := folder / "out").mkdir()
        for name, path in (start.files | setup.student.write(folder)).items():
            shutil.copyfile(path, out / name)
    ids = [1, 300, PIECES, PIECES + 1, 301]
    with torch.no_grad():
        written = type(setup.model.network).from_pretrained(out)(input_ids=torch.tensor([ids]), use_cache=False).logits
        trained = setup.model.logits(setup.model.states([ids]).last)
    torch.testing.assert_close(trained.log_softmax(1), written[0].log_softmax(1), atol=2e-3, rtol=0)
    model, rows = setup.model, [list(range(10 + size, 10 + 2 * size)) for size in (40, 25, 9, 3, 1, 1)]
    with torch.no_grad():
        apart, model.packs = model.states(rows).last, model.can_pack()
        torch.testing.assert_close(model.states(rows).last, apart, atol=2e-3, rtol=1e-3)
    counts["of the distilled, packed"] += model.packs


def outcome(model_type: str, folder: Path, rows: int = PIECES) -> tuple[str, object]:
    try:
        model = tiny_model(model_type, rows)
        model.save_pretrained(folder / "base")
    except Exception as error:
        return "no tiny model", error
    (folder / "base/tokenizer.json").write_bytes(tokenizer(PIECES, rows))
    try:
        check_checkpoint(checkpoint := Checkpoint(str(folder / "base")), distill=True)
    except TokengraftError as error:
        return "refused", error
    try:
        model(input_ids=torch.tensor([[1, 300, 301]]), use_cache=False)
    except Exception as error:
        return "no tiny model", error
    try:
        distil(checkpoint, folder)
    except Exception as error:
        if "cannot grow" in str(error) and rows == PIECES:  # then ids are replaced
            return outcome(model_type, folder / "replaced", PIECES + NEW)
        return "FAILED", repr(error)
    return "distilled", ""


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("types", nargs="*", metavar="TYPE", help="by default, all")
args = parser.parse_args()
distilling.fastest_dtype = lambda _: torch.float32  # bfloat16's rounding would hide a wrong merge
counts: Counter[str] = Counter()
for model_type in args.types or CLASSES:
    with tempfile.TemporaryDirectory() as scratch, quiet():
        result, cause = outcome(model_type, Path(scratch))
    counts[result] += 1
    print(f"{model_type}: {result} {' '.join(str(cause).split())[:170]}", flush=True)
print(dict(counts))
sys.exit(bool(counts["FAILED"]))
