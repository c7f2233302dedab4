import copy

import pytest
import torch
from torch_geometric.nn import GAT, GCNConv

from benchmarks.pyg_model import PygModel, check_agreement, fused
from benchmarks.training import OnWholeGraph
from crgnn import Graph, ops
from crgnn.nn import CO, GCN, LC, ML, ContrastReg
from crgnn.ops import reference
from crgnn.ops.samples import random_matrix
from crgnn.recipe import Recipe


def plain_gcn(gcn, x, blocks):
    for layer, block in zip(gcn.layers, blocks, strict=True):
        x = torch.prelu(block.to_dense().to(x.dtype) @ x @ layer.weight + layer.bias, layer.slope)
    return x


def perturbed(module):
    """Moves the biases and slopes off their uniform initial values."""
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return module


def assert_same_loss_and_gradients(ours, expected, parameters):
    parameters = list(parameters)
    results = ((loss, *torch.autograd.grad(loss, parameters)) for loss in (ours, expected))
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("model", ["ml", "lc", "co"])
@pytest.mark.parametrize(
    "options", [{}, {"sparse_features": True, "order": "one X W"}, {"order": "Â X first"}]
)
def test_the_fused_step_gives_pygs_loss_and_gradients(graph, model, options):
    peer = PygModel(graph, 48, model, **options)
    ours = fused(graph, 48, model)
    perturbed(ours.learner)
    check_agreement(ours, peer, tolerance=1e-5)


def test_the_fused_step_gives_pygs_loss_and_gradients_on_cora(load_real):
    cora = load_real("cora")
    ours = fused(cora, 512)
    perturbed(ours.learner)
    check_agreement(ours, PygModel(cora, 512), tolerance=1e-3)


def test_the_comparison_with_pyg_notices_a_different_loss(graph):
    ours = fused(graph, 48)
    ours.learner.reg_weight = 1.01
    with pytest.raises(AssertionError, match="differ"):
        check_agreement(ours, PygModel(graph, 48), tolerance=1e-3)


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("model", [LC(), ML(), ML(bilinear=True, negatives=3), CO()])
def test_every_model_and_depth_equals_the_plain_formulas(graph, model, layers):
    model = copy.deepcopy(model)
    ours = OnWholeGraph(graph, model, Recipe(20, 1, 0, layers, reg_weight=0.7))
    learner, gcn = perturbed(ours.learner.double()), ours.learner.encoder.module
    rng, batch = copy.deepcopy(learner.rng), ours.batch(share=0.5)

    x, blocks = graph.feature_tensor(dense=True).double(), [graph.adjacency] * layers
    direction = learner.reg.weight @ reference.random_uniform(20, int(next(rng))).double()
    z = plain_gcn(gcn, x, blocks)
    corrupted = plain_gcn(gcn, reference.shuffle_rows(x, int(next(rng))), blocks)
    pairs = model.pairs(graph, z, batch.examples, rng)._asdict()
    if isinstance(model, ML):
        weighted = z @ model.weight if model.bilinear else z
        pairs |= {"anchor_z": blocks[0].to_dense().double() @ weighted, "anchor_matrix": None}
    nce = reference.nce_loss(z, **pairs) / (2 if isinstance(model, CO) else 1)
    expected = nce + 0.7 * reference.contrast_reg_loss(z, corrupted, direction)
    assert_same_loss_and_gradients(learner(batch), expected, learner.parameters())


def test_a_gcn_takes_rectangular_blocks():
    gcn, x = perturbed(GCN(6, 5, layers=2).double()), torch.randn(30, 6).double()
    blocks = [random_matrix(12, 30), random_matrix(4, 12)]
    direction, permutation = torch.randn(5).double(), torch.randperm(30)
    z, loss = gcn.forward_with_reg(x, blocks, direction, permutation)
    torch.testing.assert_close(gcn(x, blocks), z)
    plain, corrupted = (plain_gcn(gcn, view, blocks) for view in (x, x[permutation]))
    expected = plain.sum() + reference.contrast_reg_loss(plain, corrupted, direction)
    assert_same_loss_and_gradients(z.sum() + loss, expected, gcn.parameters())


def test_a_gcn_layer_equals_pygs(graph):
    gcn, conv = perturbed(GCN(graph.num_features, 16)), GCNConv(graph.num_features, 16)
    (layer,) = gcn.layers
    conv.lin.weight.data, conv.bias.data = layer.weight.data.T, layer.bias.data
    expected = torch.prelu(conv(graph.feature_tensor(dense=True), graph.edge_index), layer.slope)
    torch.testing.assert_close(gcn(graph.feature_tensor(), graph.adjacency), expected)


@pytest.mark.parametrize("mode", ["compile", "autocast"])
@pytest.mark.parametrize("dense", [False, True])
def test_a_users_step_runs_compiled_and_under_autocast(graph, mode, dense):
    gcn, reg = GCN(graph.num_features, 16, layers=2), ContrastReg(16)
    x, adjacency, nodes = graph.feature_tensor(dense=dense), graph.adjacency, graph.num_nodes

    def step(seed):
        shuffle = ops.random_permutation(nodes, seed)
        z, loss = gcn.forward_with_reg(x, adjacency, reg.direction(seed), shuffle)
        closest = ops.topk_neighbours(adjacency, z, 1)[0][:, 0]
        nce = ops.nce_loss(z, torch.arange(nodes), closest, shuffle)
        return loss + nce + reg(gcn(x, adjacency), ops.shuffle_rows(z, seed), seed)

    if mode == "compile":
        torch.compiler.reset()
        changed, tolerance = torch.compile(step, fullgraph=True, backend="aot_eager"), 1e-5
    else:
        changed, tolerance = torch.autocast("cpu", torch.bfloat16)(step), 0.1
    parameters = [*gcn.parameters(), *reg.parameters()]
    ours, expected = (torch.autograd.grad(f(torch.tensor(3)), parameters) for f in (changed, step))
    for grad, wanted in zip(ours, expected, strict=True):
        assert (grad - wanted).norm() <= tolerance * wanted.norm()


def test_contrast_reg_joins_a_users_loop_in_three_lines(graph):
    x, edge_index = graph.feature_tensor(dense=True), graph.edge_index
    encoder = GAT(graph.num_features, 16, num_layers=2)
    optimizer = torch.optim.Adam(encoder.parameters(), lr=0.01)

    reg = ContrastReg(16)
    optimizer.add_param_group({"params": reg.parameters()})
    losses = []
    for _ in range(60):
        loss = reg(encoder(x, edge_index), encoder(ops.shuffle_rows(x), edge_index))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]
    assert not reg.direction().equal(reg.direction())


def test_lc_seeds_are_the_share_with_the_lowest_entropy(graph):
    z = torch.randn(graph.num_nodes, 4).double()
    lowest = reference.similarity_entropy(z).argsort()[:120]
    assert LC().seeds(graph, lambda: z, 2 / 5).tolist() == sorted(lowest.tolist())


def test_lc_picks_evenly_among_the_k_closest_and_an_isolated_node_picks_itself():
    graph, z = Graph([[0, 0, 0], [1, 2, 3]], num_nodes=5), torch.tensor([[1.0], [3], [1], [2], [9]])
    seeds = torch.tensor([0] * 4000 + [4])
    positives = LC(k=2).pairs(graph, z, seeds, ops.SeedSequence(0)).positives
    assert positives.bincount().tolist() == pytest.approx([0, 2000, 0, 2000, 1], rel=0.05)


def test_co_pairs_every_edge_with_a_non_adjacent_pair(graph):
    pairs = CO().pairs(graph, None, CO().seeds(graph, None, 1), ops.SeedSequence(0))
    adjacent = graph.adjacency.to_dense() > 0
    edges = {*zip(pairs.anchors.tolist(), pairs.positives.tolist(), strict=True)}
    assert len(edges) == 2 * graph.num_edges
    assert all(u != v and adjacent[u, v] for u, v in edges)
    assert not adjacent[pairs.negative_anchors, pairs.negatives[:, 0]].any()


def test_co_on_a_star_a_complete_graph_and_no_edges():
    star = Graph([[1, 1, 1], [0, 2, 3]])
    pairs = CO().pairs(star, None, CO().seeds(star, None, 1).repeat(1, 500), ops.SeedSequence(0))
    assert pairs.negative_anchors.bincount().tolist() == pytest.approx([1000, 0, 1000, 1000], 0.1)
    with pytest.raises(ValueError, match="every pair of nodes is adjacent"):
        CO().seeds(Graph([[0, 0, 1], [1, 2, 2]]), None, 1)
    with pytest.raises(ValueError, match="no edges"):
        CO().seeds(Graph([], num_nodes=3), None, 1)


def test_cos_negatives_share_no_edge_in_either_direction():
    graph = Graph([[0, 0, 1], [1, 2, 3]], num_nodes=4, directed=True)
    seeds = graph.edge_index.repeat(1, 50)
    pairs = CO().pairs(graph, torch.zeros(4, 1), seeds, ops.SeedSequence(0))
    drawn = zip(pairs.negative_anchors.tolist(), pairs.negatives[:, 0].tolist(), strict=True)
    assert {tuple(sorted(pair)) for pair in drawn} == {(0, 3), (1, 2), (2, 3)}
