"""Runs the speed benchmarks, one process at a time, and sums up their results."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks import file_to_file, link_kernels, summary

PARTS = ("kernels", "link_kernels", "epoch", "commands", "file_to_file")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other arguments, such as graphs and --device, go to each part."
    )
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS, help="keep the rest")
    options, shared = parser.parse_known_args()
    options.output.mkdir(parents=True, exist_ok=True)
    files = {part: options.output / f"{part}.json" for part in PARTS}
    for part in options.only:
        command = [sys.executable, "-m", f"benchmarks.{part}", *shared, "--json", files[part]]
        subprocess.run(command, check=True)
        print()
    results = {part: json.loads(path.read_text()) for part, path in files.items() if path.exists()}
    rows: dict[str, list[summary.Row]] = {
        part: results[part]["rows"] if part in results else [] for part in PARTS
    }
    tables = [file_to_file.summary_table(rows["file_to_file"]), *summary.tables(rows)]
    tables.append(link_kernels.summary_table(rows["link_kernels"]))
    text = "\n\n".join([*(result["machine"] for result in results.values()), *tables])
    (options.output / "summary.md").write_text(f"{text}\n")
    summary.draw(rows["epoch"], options.output / "epochs.png")
    file_to_file.draw(rows["file_to_file"], options.output / "file_to_file.png")
    print(f"{text}\n\nThe rows, this summary and the charts are in {options.output}")


if __name__ == "__main__":
    main()
