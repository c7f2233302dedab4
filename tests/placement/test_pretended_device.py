"""The pretended device refuses what CUDA refuses, allows what it allows, and counts rightly."""

import copy
import json
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist

from benchmarks import placement
from benchmarks.pretended import PlacementError, ledger, pretending, profile
from crgnn import Embedder
from crgnn.sampling.batch import Batch


class HostInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sum()

    @staticmethod
    def backward(ctx, grad):
        return torch.ones(3, device=grad.device) * torch.ones(3)


def in_a_thread(call):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


def captured(call):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        call()


FAULTS = {
    "sum": (lambda x: x + torch.ones(3), "same device"),
    "join": (lambda x: torch.cat([x, torch.ones(3)]), "same device"),
    "index_select": (lambda x: x.index_select(0, torch.arange(2)), "same device"),
    "card's indices": (lambda x: torch.ones(3)[x.long()], "same device"),
    "host's values": (lambda x: x.index_put_((torch.arange(2),), torch.ones(2)), "same device"),
    "host's result": (lambda x: torch.zeros(()).add_(x.sum()), "would write"),
    "thread": (lambda x: in_a_thread(lambda: x * torch.ones(3)), "same device"),
    "backward": (lambda x: HostInBackward.apply(x.requires_grad_()).backward(), "same device"),
    "numpy": (lambda x: x[1:].numpy(), "to numpy"),
    "asarray": (lambda x: np.asarray(x), "to numpy"),
    "host's generator": (lambda x: x.normal_(generator=torch.Generator()), "for generator"),
    "card's generator": (lambda x: torch.rand(3, generator=torch.Generator(x.device)), "generator"),
    "pinning": (lambda x: x.pin_memory(), "can be pinned"),
    "integer product": (lambda x: x.long()[None] @ x.long()[:, None], "not implemented"),
    "other card": (lambda x: x.to("cuda:1"), "uses cuda:1"),
    "wait in a capture": (lambda x: captured(lambda: x.sum().item()), "capturing"),
    "upload in a capture": (lambda x: captured(lambda: x[[0, 1]]), "capturing"),
    "memory": (lambda x: x.new_empty(12 << 30, dtype=torch.uint8), "out of memory"),
}


@pytest.mark.parametrize(("fault", "words"), FAULTS.values(), ids=FAULTS)
def test_it_refuses(card, fault, words):
    with pytest.raises((PlacementError, TypeError, torch.OutOfMemoryError), match=words):
        fault(torch.ones(3, device="cuda"))


def test_it_catches_a_fault_planted_in_the_product(card, graph, monkeypatch):
    monkeypatch.setattr(Batch, "to", lambda batch, device: batch)
    with pytest.raises(PlacementError, match="on the cpu"):
        Embedder("ml", dim=8, epochs=1, batch_size=16, device="cuda").fit(graph)


def test_it_refuses_a_host_tensor_in_a_collective(card, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        dist.all_reduce(torch.ones(2, device="cuda"))
        with pytest.raises(PlacementError, match="No backend"):
            dist.all_reduce(torch.ones(2))
    finally:
        dist.destroy_process_group()


def test_it_refuses_a_tensor_that_was_pickled_on_another_workers_card(monkeypatch):
    with pretending():
        sent = pickle.dumps(torch.ones(1, device="cuda"))
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pretending(), pytest.raises(PlacementError, match="uses cuda:0"):
        pickle.loads(sent)


def test_results_and_gradients_lie_where_cuda_puts_them(card):
    on_host = torch.ones(3, requires_grad=True)
    x, layer = on_host.cuda(), torch.nn.Linear(3, 2).to("cuda")
    (layer(x[torch.arange(3)] * torch.tensor(2.0))[:1]).sum().backward()
    x = x.detach()
    made = [x[np.arange(2)], x.new_tensor([1]), torch.zeros_like(x), x.to_sparse(), x.double()]
    made += [torch.rand(1, generator=torch.Generator("cuda"), device="cuda")]
    made += [layer.weight.grad, copy.deepcopy(layer).bias, pickle.loads(pickle.dumps(x))]
    assert {own.device for own in made} == {card.device}
    assert all(own.is_cpu for own in (on_host.grad, x.cpu(), x.new_zeros(2, device="cpu")))


def test_it_counts_bytes_waits_and_memory(card):
    x = torch.ones(1024).pin_memory().to("cuda", non_blocking=True)
    assert (card.uploaded.total(), card.waits.total()) == (4096, 0)
    (x + x)[:256].cpu()
    assert (card.allocated, card.peak) == (4096, 8192)
    x.nonzero(), x.sum().item()
    assert (card.downloaded.total(), card.waits.total()) == (1024, 3)


def test_it_notes_sums_in_no_fixed_order(card):
    x, twice = torch.rand(2, device="cuda"), torch.zeros(2, dtype=torch.int64, device="cuda")
    x.index_add(0, torch.arange(2, device="cuda"), x), x.index_add(0, twice, x.round())
    assert not card.unrepeatable
    x.index_add(0, twice, x), twice.bincount(x), x.cumsum(0)
    assert card.unrepeatable.total() == 3


def test_a_replay_repeats_the_ops_and_not_the_python(card):
    x, graph, term = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(), torch.tensor(1.0)
    with torch.cuda.graph(graph):
        x += term
    for _ in range(3):
        graph.replay()
        term += 10
    assert x.item() == 3


def test_it_leaves_torch_as_it_was():
    before = torch.Generator, torch.cuda.is_available, torch.Tensor.__getitem__
    with pretending():
        x = torch.ones(1, device="cuda")
    assert (torch.Generator, torch.cuda.is_available, torch.Tensor.__getitem__) == before
    assert x.numpy() == 1


def test_an_ops_time_goes_to_the_side_of_its_tensors(monkeypatch):
    ticks, library = [], torch.library.Library("clock", "DEF")
    library.define("advance(Tensor x) -> ()")
    library.impl("advance", lambda x: ticks.append(len(x)), "CPU")
    clock = SimpleNamespace(thread_time=lambda: sum(ticks), pthread_getcpuclockid=int)
    monkeypatch.setattr(ledger, "time", clock)
    with pretending() as card:
        torch.ops.clock.advance(torch.ones(1))
        torch.ops.clock.advance(torch.ones(20, device="cuda"))
        in_a_thread(lambda: torch.ops.clock.advance(torch.ones(300, device="cuda").double()))
    assert [own.seconds for own in card.ledgers] == [[1, 20, 0, 0], [0, 0, 300, 0]]


@pytest.mark.usefixtures("two_threads", "inputs", "run")  # They restore what a command changes.
def test_the_benchmark_measures_a_command(monkeypatch, tmp_path):
    monkeypatch.setattr(profile, "_keep_freed_memory", lambda: None)
    monkeypatch.setattr(profile, "_CALIBRATION_CALLS", 100)
    line = "- --json figures embed edges.csv --dim 16 --epochs 1 -o z.npy --device cuda"
    monkeypatch.setattr(sys, "argv", line.split())
    placement.main()
    figures = json.loads((tmp_path / "figures").read_text())
    assert 0 < figures["share"] < 1
    assert figures["from_card_mb"] * 1e6 > np.load("z.npy").nbytes
