"""Under torchrun: so many hops on a prepared graph, for `benchmarks.spread` to watch."""

import argparse
from pathlib import Path

import torch

from crgnn.io.prepared.opening import open_prepared, own_part
from crgnn.ops.series import power_series
from crgnn.runtime.run import Run
from crgnn.runtime.workers import joined

WIDTH = 64  # In float16, as in a column block of a large graph.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path)
    parser.add_argument("hops", type=int)
    options = parser.parse_args()
    with joined(True, torch.device("cpu"), in_step=True) as workers:
        topology = own_part(open_prepared(options.graph, Run(workers=workers))).topology
        x = torch.randn(topology.partition.size, WIDTH).half()
        power_series(topology.layer_matrix(), x, [1] * (1 + options.hops))


if __name__ == "__main__":
    main()
