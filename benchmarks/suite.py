"""Times the kernels, epochs and whole runs, one process at a time, and sums up their results."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import file_to_file, link_kernels, summary

PARTS = ("kernels", "link_kernels", "epoch", "file_to_file")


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
        # SciPy's partition of each row holds Python's lock, so it could not use a second thread.
        threads = {"OMP_NUM_THREADS": "1"} if part == "link_kernels" else {}
        subprocess.run(command, check=True, env=os.environ | threads)
        print()
    results = {part: json.loads(path.read_text()) for part, path in files.items() if path.exists()}
    rows = {part: result["rows"] for part, result in results.items() if result["rows"]}
    tables = []
    if "file_to_file" in rows:
        tables.append(file_to_file.summary_table(rows["file_to_file"]))
        file_to_file.draw(rows["file_to_file"], options.output / "file_to_file.png")
    if "epoch" in rows:
        tables += summary.epoch_tables(rows["epoch"])
        summary.draw(rows["epoch"], options.output / "epochs.png")
    if "kernels" in rows:
        tables += summary.kernel_tables(rows["kernels"])
    if "link_kernels" in rows:
        tables.append(link_kernels.summary_table(rows["link_kernels"]))
    text = "\n\n".join([*(result["machine"] for result in results.values()), *tables])
    (options.output / "summary.md").write_text(f"{text}\n")
    print(f"{text}\n\nThe rows, this summary and the charts are in {options.output}")


if __name__ == "__main__":
    main()
