"""What new rows are worth, and what they cost: SmolLM2's bits per byte after it gains 1,000 Arabic ids."""

import argparse
import os
import tempfile
from pathlib import Path

from measuring import TOKENIZER, measured, print_table
from smollm import BASE, bits_per_byte, grown, loaded


def cpu_minutes() -> float:
    return (os.times().children_user + os.times().children_system) / 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=150, help="lines of each language to score (default: 150)")
    parser.add_argument("--steps", type=int, default=100, help="of the last row (default: 100)")
    args = parser.parse_args()
    base, results = bits_per_byte(*loaded(BASE), args.lines), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder, corpus = grown(Path(scratch))
        for options in ([], ["--calibrate"], ["--calibrate-steps", str(args.steps)]):
            before = cpu_minutes()
            cost = measured([*TOKENIZER, "weights", folder, *options, *["--training-data", corpus] * bool(options)])
            spent = [f"{cpu_minutes() - before:.1f}", f"{cost.peak_mb:,.0f} MB"]
            results[" ".join(options) or "--weights"] = *bits_per_byte(*loaded(folder), args.lines), spent

    usual = results["--weights"][0]
    rows = [["None: the base, with its own tokenizer", f"{base[0]:.3f}", "", f"{base[1]:.3f}", "", ""]]
    for name, (arabic, english, spent) in results.items():
        closed = (usual - arabic) / (usual - base[0])
        rows.append([f"`{name}`", f"{arabic:.3f}", f"{closed:.0%}", f"{english / base[1] - 1:+.2%}", *spent])
    print_table(["New rows", "Arabic", "Gap closed", "English", "CPU minutes", "Memory"], rows)


if __name__ == "__main__":
    main()
