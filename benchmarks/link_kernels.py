"""Times the kernels that find, score and learn links against SciPy, faiss and eager PyTorch."""

import importlib
import importlib.util
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from operator import matmul
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from benchmarks import summary
from benchmarks.graphs import load_adjacency
from benchmarks.harness import check_close, race, wall_clock
from benchmarks.peaks import peak_bytes
from benchmarks.report import Report, add_scale, new_parser
from crgnn import ops
from crgnn.ops import SparseMatrix
from crgnn.wording import markdown

GRAPHS = ["enron", "photo", "gowalla"]
TOLERANCE = 1e-4
_FILES = {
    "enron": "enron/email-Enron.txt.gz",
    "photo": "photo/amazon_electronics_photo.npz",
    "gowalla": "gowalla/train.txt",
}
_STAND_INS = {"enron": "pubmed", "photo": "computers", "gowalla": "arxiv"}
_PENALTY = 1e30  # What SciPy subtracts from an excluded score.
_CANDIDATES, _PAIRS, _NEGATIVES, _TEMPERATURE = 150, 32_768, 512, 0.1

Run = Callable[[], Any]


class Case(NamedTuple):
    ours: Run
    peers: dict[str, Run | str]  # Or why one is left out.


class Work(NamedTuple):
    adjacency: sp.csr_array  # Symmetric, of ones, with no loops.
    nodes: np.ndarray  # The sample whose rows are wanted.
    width: int
    device: torch.device

    def matrix(self, matrix: sp.csr_array) -> SparseMatrix:
        return SparseMatrix.from_scipy(matrix).to(self.device)

    def degrees(self) -> np.ndarray:
        return np.diff(self.adjacency.indptr).clip(min=1).astype(np.float32)

    def known(self) -> sp.csr_array:
        return (self.adjacency + _identity(self.adjacency.shape[0]))[self.nodes]

    def vectors(self) -> Tensor:
        z = torch.randn(self.adjacency.shape[0], self.width, device=self.device)
        return torch.nn.functional.normalize(z, dim=1)


def _identity(size: int) -> sp.csr_array:
    return sp.eye_array(size, dtype=np.float32, format="csr")


def _narrow(matrix: Any) -> sp.csr_array:
    """With 32-bit indices, on which SciPy is faster."""
    csr = sp.csr_array(matrix)
    return sp.csr_array(
        (csr.data, csr.indices.astype(np.int32), csr.indptr.astype(np.int32)), csr.shape
    )


def _read_ends(name: str, path: Path) -> np.ndarray:
    if name == "enron":
        return np.loadtxt(path, dtype=np.int64).T
    if name == "photo":
        with np.load(path) as parts:
            sources = np.repeat(np.arange(parts["adj_shape"][0]), np.diff(parts["adj_indptr"]))
            return np.stack([sources, parts["adj_indices"]])
    text = path.read_text() + "\n" + path.with_name("valid.txt").read_text()
    lines = [list(map(int, line.split())) for line in text.splitlines() if line]
    users, places = np.array([(line[0], place) for line in lines for place in line[1:]]).T
    return np.stack([users, users.max() + 1 + places])


def load_edges(name: str, scale: float) -> tuple[str, sp.csr_array]:
    """A graph that is not under CRGNN_DATA gives way to another, whose name is returned."""
    root = os.environ.get("CRGNN_DATA")
    if root and scale == 1 and name in _FILES and (path := Path(root, _FILES[name])).is_file():
        ends = _read_ends(name, path)
    else:
        name, matrix = load_adjacency(_STAND_INS.get(name, name), scale, torch.device("cpu"))
        ends = np.stack([matrix.entry_rows().numpy(), matrix.indices.numpy()])
    ends = ends[:, ends[0] != ends[1]]
    ones, size = np.ones(2 * ends.shape[1]), ends.max() + 1
    both = sp.csr_array((ones, tuple(np.hstack([ends, ends[::-1]]))), (size, size))
    return name, _narrow((both > 0).astype(np.float32))


def _in_blocks(rows: int, step: int, compute: Callable[[slice], np.ndarray]) -> Tensor:
    """On as many threads as torch has. SciPy's products release the GIL."""
    blocks = [slice(top, top + step) for top in range(0, rows, step)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return torch.from_numpy(np.concatenate(list(pool.map(compute, blocks))))


def _best_of_sparse(product: sp.csr_array, k: int) -> np.ndarray:
    """It finds the columns too, but breaks ties in any way, so only the values can be compared."""
    starts, costs = product.indptr, -product.data
    places = starts[:-1, None] + np.arange(k)
    for row in np.flatnonzero(np.diff(starts) > k).tolist():
        begin = starts[row]
        places[row] = costs[begin : starts[row + 1]].argpartition(k)[:k] + begin
    filled = places < starts[1:, None]
    places = places.clip(max=product.nnz - 1)
    values = np.where(filled, product.data[places], 0)
    order = np.argsort(-values)
    _columns, values = (np.take_along_axis(x, order, 1) for x in (product.indices[places], values))
    return values.clip(min=0)


def _sparse_topk(work: Work, factors: list[sp.csr_array], k: int) -> Case:
    first, *middle, last = factors
    first, known = first[work.nodes], work.known()
    left, right, exclude = map(work.matrix, (first, last, known))
    through = work.matrix(middle[0]) if middle else None

    def ours() -> Tensor:
        _, values = ops.sparse_product_topk(left, right, k, middle=through, exclude=exclude)
        return values.clamp_(min=0)

    # A further row and column for each node make the product itself subtract the penalty.
    rows, own = len(work.nodes), _identity(len(work.nodes))
    first = _narrow(sp.hstack([first, own]))
    rest = [_narrow(sp.block_diag([factor, own])) for factor in middle]
    rest.append(_narrow(sp.vstack([last, -_PENALTY * known])))

    def by_rows(block: slice) -> np.ndarray:
        return _best_of_sparse(reduce(matmul, rest, first[block]), k)

    return Case(ours, {"SciPy": partial(_in_blocks, rows, 256, by_rows)})


def two_steps(work: Work, k: int) -> Case:
    """Resource allocation, for every node."""
    work = work._replace(nodes=np.arange(work.adjacency.shape[0]))
    return _sparse_topk(work, [_narrow(work.adjacency / work.degrees()), work.adjacency], k)


def three_steps(work: Work, k: int) -> Case:
    scales = work.degrees() ** -0.5
    return _sparse_topk(work, [_narrow(work.adjacency * scales * scales[:, None])] * 3, k)


def dense(work: Work, k: int) -> Case:
    """Nothing is excluded, since faiss takes no list for each query."""
    items = work.vectors()
    queries = items[work.nodes]

    def eager() -> Tensor:
        return torch.cat([(block @ items.T).topk(k).values for block in queries.split(256)])

    peers: dict[str, Run | str] = {"eager": eager, "faiss": "not installed"}
    if importlib.util.find_spec("faiss"):
        faiss = importlib.import_module("faiss")
        faiss.omp_set_num_threads(torch.get_num_threads())
        index, asked = faiss.IndexFlatIP(work.width), queries.cpu().numpy()
        index.add(items.cpu().numpy())

        faiss.cvar.distance_compute_blas_threshold = 1  # Or few queries would go one by one.

        def search(query_block: int, item_block: int) -> Tensor:
            faiss.cvar.distance_compute_blas_query_bs = query_block
            faiss.cvar.distance_compute_blas_database_bs = item_block
            return torch.from_numpy(index.search(asked, k)[0])

        peers["faiss"] = partial(search, 4096, 1024)
        peers["faiss, other blocks"] = partial(search, 256, 4096)
    return Case(lambda: ops.dense_product_topk(queries, items, k)[1], peers)


def overlaps(work: Work) -> Case:
    """Three heuristics for each node's best candidates by resource allocation."""
    a, degrees = work.adjacency, work.degrees()
    matrix, left = work.matrix(a), work.matrix((a / degrees).tocsr()[work.nodes])
    columns, _ = ops.sparse_product_topk(left, matrix, _CANDIDATES)
    found = columns.cpu().numpy()
    u, v = work.nodes[np.nonzero(found >= 0)[0]], found[found >= 0]
    weights = np.stack([degrees**0, 1 / np.log1p(degrees), 1 / degrees], 1)
    pairs, table = (torch.from_numpy(x).to(work.device) for x in (np.stack([u, v]), weights))
    theirs = partial(_in_blocks, len(u), 4096, lambda at: (a[u[at]] * a[v[at]]) @ weights)
    return Case(partial(ops.pair_overlaps, matrix, matrix, pairs, table), {"SciPy": theirs})


def softmax(work: Work) -> Case:
    """Forward and backward, on a random batch of edges."""
    z, edges = work.vectors().requires_grad_(), work.matrix(work.adjacency)
    batch = torch.randint(edges.nnz, (_PAIRS,), device=work.device)
    anchors, positives = edges.entry_rows()[batch], edges.indices[batch].long()
    negatives = torch.randint(len(z), (_NEGATIVES,), device=work.device)

    def ours() -> Tensor:
        return ops.softmax_loss(z, anchors, positives, negatives, temperature=_TEMPERATURE)

    def eager(distinct: bool) -> Tensor:
        rows = partial(z.index_select, 0)
        own, against = rows(anchors), rows(negatives).T / _TEMPERATURE
        if distinct:
            sources, places = anchors.unique(return_inverse=True)
            logs = (rows(sources) @ against).logsumexp(1).index_select(0, places)
        else:
            logs = (own @ against).logsumexp(1)
        logits = (own * rows(positives)).sum(1) / _TEMPERATURE
        return torch.nn.functional.softplus(logs - logits).mean()

    def both_ways(forward: Callable[..., Tensor], *arguments: bool) -> tuple[Tensor, ...]:
        loss = forward(*arguments)
        return loss.detach(), *torch.autograd.grad(loss, z)

    peers: dict[str, Run | str] = {
        "eager": partial(both_ways, eager, False),
        "eager, once an anchor": partial(both_ways, eager, True),
    }
    return Case(partial(both_ways, ours), peers)


def cases(work: Work, kernels: list[str], ks: list[int]) -> Iterator[tuple[str, Case]]:
    for top, k in itertools.product((two_steps, three_steps, dense), ks):
        if top.__name__ in kernels:
            yield f"{top.__name__}, k = {k}", top(work, min(k, work.adjacency.shape[0] - 1))
    for other in (overlaps, softmax):
        if other.__name__ in kernels:
            yield other.__name__, other(work)


KERNELS = ["two_steps", "three_steps", "dense", "overlaps", "softmax"]


def summary_table(rows: list[summary.Row]) -> str:
    """crgnn's time in each case, and each library's fastest form over it."""
    races = summary.races(rows, "kernel", "graph")
    graphs = list(dict.fromkeys(graph for _, graph in races))
    lines: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for (kernel, graph), timed in races.items():
        # Slowest first, so that a library's fastest form is the one that stays.
        for name, row in sorted(timed.items(), key=lambda item: -item[1]["median_ms"]):
            if name != "crgnn":
                cell = f"{row['times_crgnns']:.1f} ({timed['crgnn']['median_ms']:,.0f} ms)"
                lines[kernel, name.partition(",")[0]][graph] = cell
    cells = [[*names, *(line.get(graph, "") for graph in graphs)] for names, line in lines.items()]
    return markdown(["Kernel", "Against", *graphs], cells)


def _on_the_host(result: Any) -> Any:
    return tuple(part.cpu() for part in result) if isinstance(result, tuple) else result.cpu()


def time_case(report: Report, case: Case, rounds: int, **names: Any) -> None:
    runs = {"crgnn": case.ours} | {n: p for n, p in case.peers.items() if not isinstance(p, str)}
    peaks, results = {}, list[Any]()
    for name, run in runs.items():
        peaks[name] = peak_bytes(lambda run=run: results.append(run()), report.device)  # type: ignore[misc]
        theirs, ours = _on_the_host(results[-1]), _on_the_host(results[0])
        check_close(theirs, ours, TOLERANCE, f"crgnn and {name}")
    absent = {name: why for name, why in case.peers.items() if isinstance(why, str)}
    timings = race(runs, rounds, wall_clock(report.device, 1), burst=1, warm=True)
    report.add_timings(timings, peaks, absent=absent, **names)


def main() -> None:
    parser = new_parser(__doc__, GRAPHS)
    add_scale(parser)
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=KERNELS)
    parser.add_argument("--k", type=int, nargs="+", default=[10, 60])
    parser.add_argument("--nodes", type=int, default=2048, help="the size of the sample")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3, help="turns of each contender")
    options = parser.parse_args()
    report = Report(options, "scipy", "faiss-cpu")
    for name in options.graphs:
        label, adjacency = load_edges(name, options.scale)
        nodes = np.sort(np.random.default_rng(0).permutation(adjacency.shape[0])[: options.nodes])
        work = Work(adjacency, nodes, options.width, report.device)
        for kernel, case in cases(work, options.kernels, options.k):
            time_case(report, case, options.rounds, kernel=kernel, graph=label)


if __name__ == "__main__":
    main()
