"""How much memory a run will take beyond the graph that it is given, and so how it should run.

Every choice follows the sizes alone. The free memory decides only whether the run is refused.
"""

from collections.abc import Callable
from dataclasses import replace

import torch

from crgnn.ops.blocks import ALL
from crgnn.recipe import Recipe
from crgnn.runtime import memory, run
from crgnn.runtime.plan import Plan, Workload
from crgnn.runtime.residence import free_bytes
from crgnn.wording import SEE_PREPARE, option

# Matrices of nodes × width that are alive at the peak.
_TO_TRAIN, _TO_TRAIN_A_FURTHER_LAYER, _TO_READ_OUT = 7, 5, 5
_COLUMN_BLOCKS, _BATCHES = 4, 3  # Likewise.
_COPIES_OF_WEIGHTS = 5  # With the gradient, Adam's two averages, and the best so far.
_TO_CONTRAST, _COPIES_OF_FREE = 8, 4  # Likewise, in a step on hidden edges.
_BYTES_AN_ENTRY = 48  # Of a sparse matrix, with its transpose and the sort that makes that.
_BYTES_A_KEPT_ENTRY, _BYTES_AN_EDGE = 8, 16  # Of Â once it is made; of CO's list of edges.
# Of a pair's product with its positive or a negative, in NCE's backward pass: an index, two
# coefficients and two terms. Then the slack of a CPU's buffers, or the space of a GPU's sort.
_BYTES_A_PRODUCT = {"cpu": 32 + 8, "cuda": 32 + 32}
_GPU_SCRATCH = 3 << 26  # A tile of the entropy, the pieces of hubs, and cuBLAS's workspaces.
# Bytes. Past the first, a CPU's passes over the whole graph take far longer than mini-batches.
MOST_FOR_WHOLE, _MOST_TO_SAVE_TIME = 4e9, 1e9
_BATCH_SIZES = (512, 256, 128, 64, 32, 16)  # To advise.
# With stored edges: degrees, scales and their temporaries; and the samples that fit the features.
_BYTES_A_STORED_NODE, _BYTES_OF_SAMPLES = 80, 1 << 27
# On a card, while the features are fitted: a node's part of the walks that give its position, and
# the rows that are sampled for the principal components of its visits or of its columns.
_BYTES_A_POSITION, _BYTES_OF_VISITS = 768, 3072
_SAMPLED_ROWS, _BYTES_A_SAMPLED_COLUMN = 1 << 16, 12
# There A stays beside Â and a scaled copy, which are made a block of entries at a time.
_BYTES_AN_UPLOADED_ENTRY, _ENTRIES_A_BLOCK = 20, 1 << 20
_VALUES_A_COLUMN_BLOCK, _MOST_VALUES_IN_ONE_PASS = 5 << 25, 1 << 24
_MOST_MOVING_VALUES, _MOST_CACHED_NODES = 1 << 25, 1 << 18
CACHE_LINE, _WIDEST_BLOCK = 16, 64  # Columns. A narrower gather wastes the rest of the line.


def column_block_width(nodes: int, stored: bool = False) -> int:
    """Each column block takes a pass over `stored` edges, so those get wider ones."""
    lines = max(_VALUES_A_COLUMN_BLOCK // (nodes or 1) // CACHE_LINE, 2 * stored)
    return max(CACHE_LINE, min(_WIDEST_BLOCK, lines * CACHE_LINE))


def half_block_width(nodes: int, stored: bool = False) -> int:
    """The same in 16 bits. A narrow block is quicker while it may stay in the cache."""
    if nodes <= _MOST_CACHED_NODES and not stored:
        return _WIDEST_BLOCK
    return 2 * column_block_width(nodes, stored)


def moves_free_vectors(work: Workload, recipe: Recipe) -> bool:
    """On a larger graph training meets few of the nodes, so it learns only what they share."""
    return recipe.hidden_edges and work.nodes * recipe.dim <= _MOST_MOVING_VALUES


def whole_bytes(work: Workload, recipe: Recipe, training: bool) -> int:
    nodes, dim, further = work.nodes, recipe.encoder_dim, recipe.layers - 1
    matrices = (_TO_TRAIN + further * _TO_TRAIN_A_FURTHER_LAYER) * training
    values = nodes * max(matrices * dim, _TO_READ_OUT * recipe.dim)
    dense = 4 * nodes * work.columns
    features = dense if work.nonzeros is None else _BYTES_AN_ENTRY * work.nonzeros
    if recipe.components:
        values += nodes * (_kept(work, recipe) + 2 * _read(work, recipe))
    if training and work.gains_from_renumbering(dim):  # That graph has features of its own.
        features += dense if work.nonzeros is None else 8 * work.nonzeros
    edges = _edge_and_pair_bytes(work) if training else _BYTES_AN_ENTRY * (work.entries + nodes)
    needed = 4 * (values + _weights(work, recipe, training)) + features + edges
    return needed + _GPU_SCRATCH * (work.device.type == "cuda")


def blockwise_bytes(work: Workload, recipe: Recipe, plan: Plan, training: bool = False) -> int:
    """Of inference by column blocks, and of any training in mini-batches."""
    if work.is_stored and work.device.type == "cpu":  # Its column blocks go to files if they must.
        values = _batch_values(work, recipe, plan) * training + _weights(work, recipe, training)
        strip = max(min(256 * work.nodes, 1 << 28), 32 * work.nodes)  # That a product gathers from.
        return 4 * values + _BYTES_A_STORED_NODE * work.nodes + _BYTES_OF_SAMPLES + strip
    if work.is_stored:  # The card holds this worker's rows of the column blocks, and no edges.
        work = work._replace(nodes=-(-work.nodes // work.workers), entries=0)
    values = max(
        _column_block_values(work, recipe), _batch_values(work, recipe, plan) if training else 0
    )
    needed = 4 * (values + _weights(work, recipe, training)) + 32 * work.nodes
    needed += 8 * work.entries if work.device.type == "cpu" else _uploaded_edge_bytes(work)
    if work.device.type == "cpu":  # Matrices too small for a file, and CO's list of edges.
        small = 4 * work.nodes * (recipe.dim * (1 + recipe.hidden_edges) + _kept(work, recipe))
        needed += min(small, 3 * run.LARGEST_IN_MEMORY)
        needed += _BYTES_AN_EDGE * work.entries * (training and work.on_edges)
    return needed + _GPU_SCRATCH * (work.device.type == "cuda")


def suits_whole(work: Workload, recipe: Recipe, training: bool) -> bool:
    """Whether to hold every node's vectors at once. It is the same on every device."""
    on_cpu = work._replace(device=torch.device("cpu"))
    return whole_bytes(on_cpu, recipe, training) <= MOST_FOR_WHOLE


def suits_one_pass(work: Workload, recipe: Recipe, plan: Plan) -> bool:
    """Of inference. The default takes mini-batches to save time, even where the graph is small."""
    quicker = work.device.type == "cuda" or (
        work.nodes * recipe.dim <= _MOST_VALUES_IN_ONE_PASS
        and whole_bytes(work, recipe, training=False) <= _MOST_TO_SAVE_TIME
    )
    wanted = not plan.batch_size or (recipe.blended and quicker and not recipe.hidden_edges)
    alone = work.workers == 1 and not work.is_stored
    return wanted and alone and suits_whole(work, recipe, training=False)


def check_inference_fits(work: Workload, recipe: Recipe, plan: Plan) -> int:
    """Returns the bytes that it needs."""
    one_pass = suits_one_pass(work, recipe, plan)
    needed = whole_bytes(work, recipe, False) if one_pass else blockwise_bytes(work, recipe, plan)
    _require("embedding", work, recipe, needed, [])
    return needed


def check_training_fits(
    work: Workload, recipe: Recipe, plan: Plan, in_batches: Callable[[int], tuple[Recipe, Plan]]
) -> int:
    """Returns the bytes that it needs.

    `in_batches` gives what a batch size would make of the two, so that the advice holds.
    """
    free, needed = free_bytes(work.device), _training_bytes(work, recipe, plan)

    def fits(recipe: Recipe, plan: Plan, narrow: bool = False) -> bool:
        if narrow:
            recipe = replace(recipe, dim=min(recipe.dim, CACHE_LINE), own_features=0)
        return _training_bytes(work, recipe, plan) <= free

    remedies = [f"lower {option('dim')}"] * fits(recipe, plan, narrow=True)
    if size := next((size for size in _BATCH_SIZES if fits(*in_batches(size))), None):
        other = "GraphSAGE-GCN " * (in_batches(size)[0].mean and not recipe.mean)
        remedies.append(f"train {other}in mini-batches with {option('batch_size', size)}")
    elif remedies:
        remedies[0] += f" ({option('batch_size')} alone would not be enough)"
    elif fits(*in_batches(size := _BATCH_SIZES[-1]), narrow=True):
        remedies.append(f"lower {option('dim')} and pass {option('batch_size', size)}")
    elif work.device.type == "cpu":
        edges = f"its {work.entries // (2 - work.directed):,} edges leave no room"
        edges += f" at any width or {option('batch_size')}"
        remedies.append(edges + f"; {SEE_PREPARE}" * (not work.is_stored))
    _require("training", work, recipe, needed, remedies)
    return needed


def _training_bytes(work: Workload, recipe: Recipe, plan: Plan) -> int:
    features = _feature_bytes_on_card(work, recipe)
    if not plan.batch_size:
        return max(features, whole_bytes(work, recipe, recipe.epochs > 0))
    one_pass = whole_bytes(work, recipe, training=False) * suits_one_pass(work, recipe, plan)
    return max(features, one_pass, blockwise_bytes(work, recipe, plan, recipe.epochs > 0))


def _feature_bytes_on_card(work: Workload, recipe: Recipe) -> int:
    """Whether a graph with features needs positions shows only later, so they always count."""
    if work.device.type != "cuda" or not (recipe.blended or work.featureless):
        return 0
    copies = 1 if recipe.blended else 2  # The paper preset has more landmarks, and adds degrees.
    sampled = _BYTES_OF_VISITS * copies
    if work.nonzeros is None:
        sampled = max(sampled, _BYTES_A_SAMPLED_COLUMN * work.columns)
    nodes = -(-work.nodes // work.workers) if work.is_stored else work.nodes
    needed = _BYTES_A_POSITION * copies * nodes + sampled * min(work.nodes, _SAMPLED_ROWS)
    return needed + _uploaded_edge_bytes(work) * (not work.is_stored) + _GPU_SCRATCH


def _uploaded_edge_bytes(work: Workload) -> int:
    """A directed graph has its undirected form too, with up to twice the entries."""
    kept = _BYTES_AN_UPLOADED_ENTRY * work.entries * (1 + 2 * work.directed)
    return kept + _BYTES_AN_ENTRY * min(work.entries, _ENTRIES_A_BLOCK)


def _require(verb: str, work: Workload, recipe: Recipe, needed: int, remedies: list[str]) -> None:
    job = f"{verb} {work.nodes:,} nodes at width {recipe.dim:,}"
    if work.device.type == "cuda":
        job, remedies = f"{job} on {work.device}", [*remedies, f"pass {option('device', 'cpu')}"]
    memory.require_memory(job, needed, ", or ".join(remedies), free_bytes(work.device))


def _edge_and_pair_bytes(work: Workload) -> int:
    """Of training on the whole graph."""
    product = _BYTES_A_PRODUCT[work.device.type]
    if not work.on_edges:  # A node's first two products are little beside its rows.
        further = product * (work.negatives - 1)
        return _BYTES_AN_ENTRY * (work.entries + work.nodes) + further * work.nodes
    # The pairs outweigh the making of Â. A directed graph has a transpose and an undirected form.
    matrices = _BYTES_A_KEPT_ENTRY + _BYTES_AN_ENTRY * work.directed
    an_entry = matrices + _BYTES_AN_EDGE + product * (1 + work.negatives)
    return an_entry * work.entries + _BYTES_AN_ENTRY * work.nodes


def _kept(work: Workload, recipe: Recipe) -> int:
    return min(max(recipe.components, recipe.own_features), work.columns)


def _read(work: Workload, recipe: Recipe) -> int:
    return min(recipe.components or work.columns, work.columns)


def _weights(work: Workload, recipe: Recipe, training: bool) -> int:
    dim = recipe.encoder_dim
    encoder = (_read(work, recipe) + recipe.layers * dim) * dim
    return (_COPIES_OF_WEIGHTS if training else 2) * (encoder + work.columns * _kept(work, recipe))


def _column_block_values(work: Workload, recipe: Recipe) -> int:
    return _COLUMN_BLOCKS * work.nodes * min(column_block_width(work.nodes), recipe.dim)


def _batch_values(work: Workload, recipe: Recipe, plan: Plan) -> int:
    """As if every node had at least the mean degree, and no two shared a neighbour."""

    def reached(rows: int, fanout: int) -> int:
        usual = 2 * work.entries // work.nodes + 1
        return min(work.nodes, rows * (1 + (usual if fanout == ALL else min(fanout, usual))))

    size, values = plan.batch_size, 0
    if recipe.hidden_edges:
        rows, moving = min(work.nodes, 2 * size + 512), moves_free_vectors(work, recipe)
        inputs = _COPIES_OF_FREE * work.nodes if moving else 2 * reached(rows, plan.fanouts[0])
        return recipe.dim * (_TO_CONTRAST * rows + inputs)
    rows = min(work.nodes, 3 * size) if work.on_edges else reached(size, work.partners)
    for fanout in plan.fanouts:
        values += _TO_TRAIN_A_FURTHER_LAYER * rows * recipe.encoder_dim
        rows = reached(rows, fanout)
    width = _read(work, recipe)
    if work.nonzeros is not None and not recipe.components:
        width = _BYTES_AN_ENTRY // 4 * work.nonzeros // work.nodes
    return values + _BATCHES * rows * width
