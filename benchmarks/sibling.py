"""Whether one distillation serves a sibling of its base: SmolLM2-135M, beside SmolLM2-135M-Instruct.

python benchmarks/sibling.py DISTILLED LANGUAGE    # a distilled SmolLM2, and `ar` or `fi`
"""

import argparse
import re
import tempfile
from contextlib import chdir
from pathlib import Path

from measuring import DATA, print_table

from tokengraft.distill.stages import write_model
from tokengraft.model.measuring import evaluate_models
from tokengraft.settings.corpus import ReadOptions

BASE, SIBLING = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M"
MEASURES = ("plain", "translation", "english")
MANUAL = (Path(__file__).parent.parent / "docs/reusing.md").read_text()

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("distilled", type=lambda given: Path(given).absolute())
parser.add_argument("language", choices=["ar", "fi"])
args = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
    Path("result").symlink_to(args.distilled)
    write_model("result", BASE, "untrained", measure=False)
    write_model("result", SIBLING, "sibling-result", measure=False)
    exec(re.findall(r"```python\n(.*?)```", MANUAL.partition("## A fine-tuned sibling")[2], re.S)[0])
    texts = ([str(DATA / f"corpora/parallel/{code}.txt")] for code in (args.language, "en"))
    rows, moved = evaluate_models([SIBLING, "sibling-result", "sibling-distilled"], *texts, ReadOptions(), 30)
print_table(
    ["Model", *map(str.title, MEASURES)],
    [
        ["The sibling", *(f"{rows.scores[name].base:.3f}" for name in MEASURES)],
        ["With mean rows", *(f"{rows.scores[name].result:.3f}" for name in MEASURES)],
        ["With the base's distillation added", *(f"{moved.scores[name].result:.3f}" for name in MEASURES)],
    ],
)
for sample in moved.generated:
    print(f"{sample.prompt}|{sample.adapted!r}")
