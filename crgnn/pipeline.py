"""One fit, from a graph to a model and its vectors. Each stage reads the earlier ones alone."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from crgnn.arguments import Arguments
from crgnn.features.feature_pipeline import FeaturePipeline
from crgnn.features.structural import are_uninformative
from crgnn.graph import Graph, changed
from crgnn.graph.graph import with_largest_weights
from crgnn.inference.one_hop import one_hop_vectors
from crgnn.inference.passes import Inference, Layerwise, OnePass
from crgnn.inference.postprocessing import PostProcessing
from crgnn.inference.smoothing import fit_basis
from crgnn.inference.vectors import Vectors
from crgnn.io.model_file import as_json
from crgnn.io.prepared.opening import own_part
from crgnn.model import Model, Setup, fingerprint_of, with_room_for, workload_of
from crgnn.objectives import Objective
from crgnn.objectives.hidden_edges import HiddenEdges
from crgnn.presets import FEW_HIDDEN_EDGES
from crgnn.recipe import Recipe
from crgnn.runtime import footprint
from crgnn.runtime.devices import check_bfloat16
from crgnn.runtime.generators import Generators, draw_seed
from crgnn.runtime.plan import Plan, Workload
from crgnn.runtime.progress import Progress
from crgnn.runtime.residence import tensor_of
from crgnn.sampling import locality
from crgnn.sampling.batch import Sampler, WholeGraph
from crgnn.sampling.hidden_edges import HiddenEdgeBatches, first_inputs
from crgnn.sampling.mini_batches import MiniBatches
from crgnn.training.checkpoint import Checkpoint, claimed_folder
from crgnn.training.learner import Learner
from crgnn.training.loop import train
from crgnn.training.position import Epoch
from crgnn.training.position_files import PositionFile
from crgnn.wording import option

T = TypeVar("T")
_LEAST_EPOCHS_RENUMBERED = 10  # Finding the order costs a few of them.
_log = logging.getLogger(__name__)


class Pipeline:
    """Every worker of the graph's run must run it, and each gets the result.

    Of a prepared graph that stays on disk, each gets its own nodes' vectors. So it is with their
    positions in the model, unless that is to be `whole`.
    """

    def __init__(self, graph: Graph, arguments: Arguments, whole: bool = True) -> None:
        if graph.num_nodes < 2:
            raise ValueError(f"training needs at least 2 nodes, not {graph.num_nodes}")
        self._graph, self._arguments, self._workers = graph, arguments, graph.run.workers
        self._objective, self._whole = arguments.new_objective(), whole
        self._stored = bool(graph.folder) and arguments.can_leave_edges_on_disk
        if arguments.resolve(batched=self._workers.count > 1)[0].bfloat16:
            check_bfloat16(graph.device)
        self._checkpoint: Checkpoint | None = None

    def run(self) -> tuple[Model, Callable[[], Vectors]]:
        """The model, and a function that infers the graph's vectors."""
        with ExitStack() as claim:
            self._open_checkpoint(claim)
            return self._fit()

    def _fit(self) -> tuple[Model, Callable[[], Vectors]]:
        own = self._arguments.encoder
        # A resumed run keeps what it settled, which another machine's rounding might change.
        if resumed := self._checkpoint.state if self._checkpoint else None:
            recipe, plan, seed = resumed.setup.recipe, resumed.setup.plan, resumed.seed
        else:
            recipe, plan = self._agreed(self._plan)
            seed = self._agreed(lambda: draw_seed(self._arguments.random_state))
        if self._stored and not recipe.blended:  # The checkpoint's settings need the whole graph.
            if self._workers.count > 1:
                raise ValueError("finish this checkpoint's run with the release that began it")
            self._stored = False
        if own is None:
            in_batches = self._arguments.in_batches_of
            needed = footprint.check_training_fits(self._work, recipe, plan, in_batches)
            self._graph = with_room_for(needed, self._graph, recipe, self._stored)
        if self._stored and plan.batch_size:
            self._graph = own_part(self._graph)
        _log.info("training %s", plan.describe(self._workers.count, recipe))
        with torch.inference_mode(False), self._graph.run.computing():
            if resumed:
                setup, prepared = self._resume(resumed.setup, seed)
            else:
                setup, prepared = self._prepare(recipe, plan, seed)
        if setup.features.concatenation and setup.features.concatenation.findings:
            _log.info("%s", "\n".join(setup.features.concatenation.findings))
        with torch.inference_mode(False), self._graph.run.computing():
            setup, learner = self._new_learner(setup, prepared, seed)
            inference, sampler, embed = self._passes(setup, learner, prepared)
            history = self._train(setup, learner, sampler, embed)
            if recipe.hidden_edges:
                setup = _with_what_was_learned(setup, learner, prepared)
            basis = self._agreed(lambda: fit_basis(learner.encoder, prepared, setup.recipe, seed))
            if self._whole and (own_nodes := setup.features.positions) and own_nodes.are_partial:
                positions = own_nodes.of_all_workers(prepared.topology.partition)
                setup = replace(setup, features=replace(setup.features, positions=positions))
        model = Model(
            **vars(setup),
            module=setup.new_module(own, learner.encoder.module.state_dict()),
            own_encoder=None if own is None else type(own).__name__,
            basis=basis,
            loss_curve=[epoch.loss for epoch in history],
            norm_curve=[(epoch.norm_mean, epoch.norm_variance) for epoch in history],
            arguments={},
            model_options=None,
            task_tensors={},
            schema=self._graph.schema,
        )
        if inference is None:
            columns = setup.columns_of_isolated(self._graph, prepared)
            return model, partial(one_hop_vectors, learner.encoder.module, prepared, columns)
        return model, partial(setup.postprocessing.apply, inference, setup.recipe, basis)

    def _open_checkpoint(self, claim: ExitStack) -> None:
        folder, workers = self._arguments.checkpoint, self._workers
        if folder is None and workers.count == 1:
            return
        run = {"graph": fingerprint_of(self._graph)} | self._arguments.identify()
        workers.check_same(as_json(run), "the workers were given different graphs or settings")
        if folder is not None:
            workers.from_first(lambda: claim.enter_context(claimed_folder(folder)))
            try:
                self._checkpoint = Checkpoint(folder, run, workers, Setup)
            except ValueError as refusal:  # Its run may have merged repeated edges by "max".
                self._graph = with_largest_weights(self._graph)
                run["graph"] = fingerprint_of(self._graph)
                with suppress(ValueError):
                    self._checkpoint = Checkpoint(folder, run, workers, Setup)
                if self._checkpoint is None:
                    raise refusal from None

    def _agreed(self, find: Callable[[], T]) -> T:
        """Where each worker has only some of the rows, all take part in finding it."""
        if self._graph.topology.is_stored:
            return self._graph.topology.partition.agreed(find())
        return self._workers.from_first(find)

    @property
    def _work(self) -> Workload:
        family, graph = self._arguments.family, self._graph
        return workload_of(graph)._replace(
            partners=self._objective.partners,
            on_edges=family == "co",
            negatives=getattr(self._arguments.rule, "negatives", 1) if family else 1,
            directed=graph.directed,
            is_stored=self._stored,
        )

    def _plan(self) -> tuple[Recipe, Plan]:
        """Chooses between the whole graph and mini-batches, where the arguments do not."""
        arguments, work = self._arguments, self._work
        recipe, plan = arguments.resolve(batched=self._workers.count > 1)
        if arguments.encoder is not None:
            if plan.batch_size:
                raise ValueError("mini-batches and several workers need the built-in encoder")
            if self._graph.node_types.several:
                raise ValueError("a graph with several types needs the built-in encoder")
            if are_uninformative(self._graph.features):
                raise ValueError("another encoder needs node features that differ between nodes")
            # It was built for the features as they are, and its width is the output's.
            return replace(recipe, components=0, own_features=0, blended=False), plan
        if recipe.hidden_edges:
            if not footprint.moves_free_vectors(work, recipe):
                recipe, plan = arguments.with_defaults(FEW_HIDDEN_EDGES).resolve(
                    self._workers.count > 1
                )
            return recipe, plan.hiding_few_of(self._graph.num_edges, self._workers.count)
        if arguments.overrides.get("batch_size") is None and not plan.batch_size:
            # The paper preset's mini-batches train another encoder, which the user must ask for.
            may_switch = arguments.resolve(batched=True)[0].mean == recipe.mean
            if recipe.blended and arguments.all_built_in and not arguments.overrides.get("epochs"):
                recipe, plan = arguments.resolve(batched=not work.is_small)
            elif may_switch and not footprint.suits_whole(work, recipe, training=True):
                size = footprint.whole_bytes(work, recipe, training=True) / 1e9
                cause = f"the whole graph would take {size:.2f} GB, so mini-batches are used"
                _log.warning("%s; %s trains on all of it", cause, option("batch_size", 0))
                recipe, plan = arguments.resolve(batched=True)
        if arguments.overrides.get("steps_per_epoch") is None:
            plan = plan.with_steps_for(self._graph.num_edges, recipe.blended)
        return recipe, plan

    def _prepare(self, recipe: Recipe, plan: Plan, seed: int) -> tuple[Setup, Graph]:
        """With the graph, whose features are now those that the encoder reads."""
        graph, by_products = changed(self._graph), list[Graph]()

        def fit() -> FeaturePipeline:
            features, prepared = FeaturePipeline.fit(graph, recipe, seed)
            by_products.append(prepared)
            return features

        # On a stored graph, the workers agree on each part as they go.
        features = fit() if graph.topology.is_stored else self._workers.from_first(fit)
        prepared = by_products[0] if by_products else features.prepare(graph)
        joined, layout = features.concatenation, features.layout
        if layout:
            plain = tuple(range(layout.read, layout.width))
            after = PostProcessing(plain_columns=plain, plain_gains=(1.0,) * len(plain))
            recipe = replace(recipe, epochs=recipe.epochs * bool(prepared.topology.entries))
        else:
            after = self._agreed(lambda: PostProcessing.fit(prepared, recipe, joined))
        if joined:
            read = layout.read if layout else joined.read(recipe)
            recipe = replace(recipe, components=read, own_features=after.width)
        width = features.num_inputs or prepared.num_features
        return Setup(recipe, plan, features, after, width), prepared

    def _resume(self, setup: Setup, seed: int) -> tuple[Setup, Graph]:
        graph, features = changed(self._graph), setup.features
        if self._checkpoint and graph.topology.is_stored:
            features = PositionFile(self._checkpoint, seed, self._workers).restored(features, graph)
        prepared = features.prepare(graph)
        width = features.num_inputs or prepared.num_features
        return replace(setup, features=features, num_features=width), prepared

    def _new_learner(self, setup: Setup, prepared: Graph, seed: int) -> tuple[Setup, Learner]:
        """The setup gets the width of a user's encoder, which only a call shows."""
        arguments, recipe = self._arguments, setup.recipe
        generators = Generators(seed, prepared.device, lend=not arguments.all_built_in)
        with generators.in_use():
            encoder = setup.new_encoder(arguments.encoder, prepared.device, generators.on())
            if arguments.encoder is not None:
                encoder.dim = OnePass(encoder, prepared, recipe).embed().shape[1]
                if (dim := arguments.overrides.get("dim")) not in (None, encoder.dim):
                    raise ValueError(f"dim is {dim}, but the encoder's width is {encoder.dim}")
                setup = replace(setup, recipe=replace(recipe, dim=encoder.dim))
        options = recipe.reg_weight, recipe.bfloat16, isinstance(arguments.objective, Objective)
        objective, layout = self._objective, setup.features.layout
        if layout:
            moving = prepared.num_nodes * footprint.moves_free_vectors(self._work, recipe)
            objective = HiddenEdges(first_inputs(prepared, recipe, moving), layout.free)
        return setup, Learner(encoder, objective, generators, *options)

    def _train(
        self, setup: Setup, learner: Learner, sampler: Sampler, embed: Callable[[], Tensor]
    ) -> list[Epoch]:
        recipe, checkpoint, graph = setup.recipe, self._checkpoint, sampler.graph
        if checkpoint and not checkpoint.state:
            seed, features = learner.generators.seed, setup.features
            if graph.topology.is_stored:
                features = PositionFile(checkpoint, seed, self._workers).set_aside(features)
            checkpoint.begin(seed, replace(setup, features=features))
        history = list(checkpoint.position.history) if checkpoint else []
        epochs = train(learner, sampler, embed, recipe, checkpoint, self._arguments.all_built_in)
        shown = graph.run.verbose and recipe.epochs > 0 and self._workers.rank == 0
        done = history[-1].number if history else 0
        with closing(epochs), Progress("epoch", recipe.epochs, shown, done) as progress:
            for epoch in epochs:
                history.append(epoch)
                progress.advance(epoch.number - progress.done, f"loss {epoch.loss:.4f}")
        return history

    def _passes(
        self, setup: Setup, learner: Learner, prepared: Graph
    ) -> tuple[Inference | None, Sampler, Callable[[], Tensor]]:
        """How the plan infers and samples, and how a round embeds the sampler's graph."""
        recipe, plan, encoder = setup.recipe, setup.plan, learner.encoder
        if recipe.hidden_edges:  # It has one round, and its examples need no embeddings.
            graph = changed(prepared, topology=prepared.topology.without_directions())
            draws = 0, learner.generators.seed
            return None, HiddenEdgeBatches(graph, recipe, plan, graph.run, *draws), Tensor
        if plan.batch_size:
            layerwise = Layerwise(encoder, prepared, recipe)
            draws = learner.objective.partners, learner.generators.seed
            sampler = MiniBatches(layerwise.graph, recipe, plan, prepared.run, *draws)
            if footprint.suits_one_pass(self._work, recipe, plan):
                return OnePass(encoder, prepared, recipe), sampler, layerwise.embed
            return layerwise, sampler, layerwise.embed
        final = trained_on = OnePass(encoder, prepared, recipe)
        pays = recipe.epochs >= _LEAST_EPOCHS_RENUMBERED and self._arguments.all_built_in
        if pays and self._work.gains_from_renumbering(encoder.dim):
            trained_on = OnePass(encoder, locality.renumbered(prepared), recipe)
        return final, WholeGraph(trained_on.batch), trained_on.embed


@torch.no_grad()
def _with_what_was_learned(setup: Setup, learner: Learner, prepared: Graph) -> Setup:
    """Moves the free vectors, in the model and in the prepared graph, and reports the weights."""
    features, objective, topology = setup.features, learner.objective, prepared.topology
    layout, positions, joined = features.layout, features.positions, features.concatenation
    assert isinstance(objective, HiddenEdges)
    if not (layout and positions and joined):
        return setup
    if len(objective.inputs):
        free = positions.split(positions.rows)[1]
        free.copy_(objective.free_vectors[topology.partition.own])
        tensor_of(prepared.features)[:, layout.free] = free
    degrees = torch.from_numpy(np.diff(topology.undirected.indptr))
    weights = joined.weights.in_words(learner.encoder.module.mean_weights(degrees))
    _log.info("%s", weights)
    joined = replace(joined, findings=[*joined.findings, weights])
    return replace(setup, features=replace(features, concatenation=joined))
