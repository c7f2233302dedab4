import json

import numpy as np
import pytest
import scipy.stats
import torch

import crgnn
from crgnn import Embedder, Graph, ops
from crgnn.nn import GCN, LC, ContrastModel, Pairs, models
from crgnn.ops.blocks import sample_block
from crgnn.presets import resolve
from crgnn.runtime import footprint
from crgnn.sampling.mini_batches import MiniBatches
from crgnn.tasks import linear_probe


@pytest.mark.parametrize("layers", [1, 3])
def test_whole_neighbourhoods_give_the_whole_graphs_values_and_gradients(layers):
    graph = Graph(torch.randint(3000, (2, 6000)), torch.randn(3000, 7))
    gcn, x = GCN(7, 9, layers).double(), graph.feature_tensor().double()
    nodes = inputs = torch.arange(10)
    blocks = []
    for _ in range(layers):
        block, inputs = sample_block(graph.adjacency, inputs, -1, 0)
        blocks.insert(0, block)
    assert gcn.layers[0].aggregates_first(x, blocks[0])
    direction, shuffle = torch.randn(9).double(), torch.randperm(len(inputs))
    with ops.reuse_buffers():
        z, loss = gcn.forward_with_reg(x[inputs], blocks, direction, shuffle)

    def dense(h):
        for layer in gcn.layers:
            h = graph.adjacency.to_dense().double() @ (h @ layer.weight) + layer.bias
            h = torch.prelu(h, layer.slope)
        return h[nodes]

    wanted = dense(x)
    corrupted = dense(x.index_copy(0, inputs, x[inputs[shuffle]]))
    wanted_loss = ops.reference.contrast_reg_loss(wanted, corrupted, direction)
    torch.testing.assert_close((z, loss), (wanted, wanted_loss))
    grads = (
        torch.autograd.grad(total, list(gcn.parameters()))
        for total in (z.square().sum() + loss, wanted.square().sum() + wanted_loss)
    )
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize("model", ["ml", "lc", "co"])
def test_the_papers_encoder_learns_in_mini_batches(graph, model):
    def score(epochs):
        embedder = Embedder(model, preset="paper", dim=32, epochs=epochs, lr=5e-3, random_state=0)
        embedder.set_params(batch_size=128 if model != "co" else 512)
        z = embedder.fit_transform(graph)
        assert (embedder.settings_.layers, embedder.settings_.mean) == (3, True)
        return linear_probe(z, graph, Cs=[1]).validation, embedder.loss_curve_

    (untrained, _), (trained, losses) = score(0), score(20)
    assert losses[-1] < losses[0] - 0.2
    assert trained > untrained + 0.03


def test_the_default_in_mini_batches_is_as_good_as_on_the_whole_of_cora(load_real):
    graph = load_real("cora")

    def accuracy(size, seed):
        z = Embedder(batch_size=size, random_state=seed).fit_transform(graph)
        return linear_probe(z, graph).validation

    whole, batched = (np.mean([accuracy(size, seed) for seed in range(4)]) for size in (0, 256))
    assert batched > whole - 0.01


@pytest.mark.parametrize("model", ["ml", "lc", "co"])
@pytest.mark.parametrize("directed", [False, True])
def test_tiny_batches_isolated_nodes_and_no_regulariser(model, directed):
    graph = Graph([[0, 1, 2], [1, 2, 0]], np.eye(5), weights=[1, 2, 3], directed=directed)
    embedder = Embedder(model, dim=8, epochs=5, batch_size=1, reg_weight=0, random_state=0)
    z = embedder.fit_transform(graph)
    assert np.isfinite(z).all()
    np.testing.assert_array_equal(z, embedder.fit_transform(graph))


def test_a_users_rule_sees_its_part_as_a_graph(graph):
    class Checked(ContrastModel):
        def pairs(self, part, z, seeds, rng):
            assert isinstance(part, Graph)
            assert part.num_nodes == len(z) < graph.num_nodes
            assert (part.features != graph.features[part.ids]).nnz == 0
            sources, targets = part.ids[part.edge_index]
            assert (graph.adjacency.to_dense()[targets, sources] > 0).all()
            positives = ops.sample_neighbours(part.adjacency, 1, seeds, next(rng))[0][:, 0]
            return Pairs(seeds, positives, ops.random_integers(len(z), len(seeds), next(rng)))

    assert (
        len(
            Embedder(Checked(), preset="paper", dim=8, epochs=1, batch_size=20)
            .fit(graph)
            .loss_curve_
        )
        == 1
    )


def test_arguments_choose_the_batches():
    def resolved(preset="paper", **arguments):
        recipe, plan = resolve(preset, "ml", **arguments)
        return plan.batch_size, plan.fanouts, plan.steps_per_epoch, recipe.mean

    assert resolved() == resolved(batch_size=0) == (0, (), None, False)
    assert resolved(batch_size=7) == (7, (10, 10, 15), 20, True)
    assert resolved(fanouts=[4, -1], epochs=3) == (512, (4, -1), None, True)
    assert resolved(batch_size=7, layers=1, epochs=3, steps_per_epoch=2) == (7, (10,), 2, True)
    assert resolved("default", fanouts=4, layers=2)[:2] == (512, (4, 4))
    _, plan = resolve("default", "ml", batched=True)
    steps = [plan.with_steps_for(e, True).steps_per_epoch for e in (10, 2_000_000, 10**9)]
    assert steps == [1, 3, 4]
    assert plan.with_steps_for(10**9, False).steps_per_epoch == 20


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--batch-size -1", "batch_size must be"),
        ("--fanouts ten", "--fanouts takes numbers"),
        ("--fanouts 5,0", "fanouts must be"),
        ("--fanouts ,", "fanouts must be"),
        ("--fanouts 5,5 --layers 3", "3 layers need as many"),
        ("--fanouts 5 --batch-size 0", "--fanouts needs mini-batches"),
        ("--steps-per-epoch 0", "steps_per_epoch must be"),
    ],
)
def test_wrong_flags_are_named(run, flags, cause):
    status, _, err = run(f"embed generated -o z.npy {flags}")
    assert status == 1
    assert cause in err.splitlines()[-1]


def test_the_choice_follows_the_size_and_is_printed(run, monkeypatch):
    line = "embed generated -o z.npy --model ml --epochs 1 --json"
    assert "training on the whole graph" in run(line)[2]
    assert "of 700 seeds, with fan-outs 3,all" in run(f"{line} --batch-size 700 --fanouts 3,ALL")[2]
    monkeypatch.setattr(footprint, "MOST_FOR_WHOLE", 4e7)
    _, out, err = run(line)
    assert "so mini-batches are used; --batch-size 0" in err
    assert "in mini-batches of 512 seeds" in err
    assert json.loads(out)["batch_size"] == 512
    assert "training on the whole graph" in run(f"{line} --preset paper")[2]


def test_sampling_ahead_as_for_a_gpu_changes_no_bit(graph, monkeypatch):
    embedder = Embedder(dim=16, epochs=3, batch_size=50, steps_per_epoch=2, random_state=0)
    wanted, in_turn = embedder.fit_transform(graph), MiniBatches.batches
    monkeypatch.setattr(MiniBatches, "batches", lambda own, *rest: own.ahead(in_turn(own, *rest)))
    np.testing.assert_array_equal(embedder.fit_transform(graph), wanted)


def test_another_encoder_is_refused_mini_batches(graph):
    with pytest.raises(ValueError, match="need the built-in encoder"):
        Embedder(encoder=GCN(90, 8), batch_size=10).fit(graph)


def test_mapped_features_stay_in_their_file(graph, tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 20)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    mapped = crgnn.load(graph.edge_index, features=tmp_path / "x.npy")
    assert isinstance(mapped.features, np.memmap)
    for arguments in ({}, {"batch_size": 50}, {"batch_size": 50, "preset": "paper"}):
        embed = Embedder(dim=16, epochs=2, random_state=0, **arguments).fit_transform
        np.testing.assert_array_equal(embed(mapped), embed(Graph(graph.edge_index, x)))


def test_lc_samples_its_columns_on_a_large_graph(graph, monkeypatch):
    seen, entropy = [], ops.similarity_entropy
    monkeypatch.setattr(ops, "similarity_entropy", lambda *a: (seen.append(a[1]), entropy(*a))[1])
    for most in (300, 299):
        monkeypatch.setattr(models, "MOST_NODES_FOR_EXACT_ENTROPY", most)
        Embedder(LC(rounds=2), dim=8, epochs=2, batch_size=100).fit(graph)
    assert seen[0] is None
    assert len(seen[1]) == models.ENTROPY_COLUMNS


def test_sampled_entropy_ranks_pubmed_as_the_exact_one_does(load_real):
    z = Embedder(preset="paper", dim=64, epochs=10, random_state=0).fit_transform(
        load_real("pubmed")
    )
    z = torch.from_numpy(z)
    sampled = ops.similarity_entropy(z, ops.random_integers(len(z), models.ENTROPY_COLUMNS, 0))
    assert scipy.stats.spearmanr(sampled, ops.similarity_entropy(z)).statistic >= 0.95


def test_mini_batches_on_a_gpu_follow_the_cpus(graph, gpu):
    arguments = {"dim": 32, "epochs": 3, "batch_size": 64, "random_state": 0}
    dense = Graph(graph.edge_index, graph.features.toarray())
    for model, preset in (("ml", "default"), ("co", "paper")):
        on_gpu, on_cpu = (
            Embedder(model, preset=preset, device=device, **arguments).fit_transform(dense)
            for device in (gpu, "cpu")
        )
        np.testing.assert_allclose(on_gpu, on_cpu, atol=5e-3)
