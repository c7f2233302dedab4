"""The one step that guesses: from a source and its options to a complete schema.

It opens the tables, whole, and hands them on with the schema, so that no file is read twice.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from crgnn.features.feature_pipeline import FeaturePipeline
from crgnn.graph.merging import check_rule
from crgnn.ingest import (
    cutoff,
    dated_labels,
    edge_values,
    file_formats,
    keywords,
    saved_choices,
    schema_file,
)
from crgnn.ingest.adapters import whole_graphs
from crgnn.ingest.adapters.adjacency_lists import advice_on_uneven, read_adjacency_lists
from crgnn.ingest.adapters.array_files import edge_table_of_arrays
from crgnn.ingest.adapters.matrix_tables import edge_table_of_matrix
from crgnn.ingest.databases.sections import schema_of_database
from crgnn.ingest.guesses import (
    cell_formats,
    edge_columns,
    endpoint_types,
    id_columns,
    node_columns,
    odd_ids,
)
from crgnn.ingest.keywords import Options
from crgnn.ingest.schema_sections import EdgeSection, NodeSection, Schema
from crgnn.ingest.sources import EdgeSource, NodeSource, Source, Sources
from crgnn.ingest.table_opener import TableOpener, check_are_one, is_table, label_section
from crgnn.runtime.run import PLAIN_RUN, Run
from crgnn.tables.databases.drivers import database_at, is_database
from crgnn.tables.file_sets import files_of, is_path, names_files
from crgnn.tables.table import Storage
from crgnn.tables.text import UnevenRowsError
from crgnn.wording import ONE_TYPE, UNNAMED, listed, option, quoted

_OF_A_GRAPH = ("directed", "repeated", "as_of")


Choices = dict[str, Any]  # Those of `saved_choices`, from a file that holds no embedder.


class SavedModel(Protocol):
    @property
    def features(self) -> FeaturePipeline: ...
    @property
    def schema(self) -> dict[str, Any] | None: ...
    @property
    def task_tensors(self) -> Mapping[str, Any]: ...


def stated_schema(source: Any, options: Options, choices: dict[str, Any] | None = None) -> Schema:
    """What the user has said, or a database's keys say. No table is read whole."""
    if schema_file.is_schema(source):
        keywords.refuse_all(options, "does not go with a schema: write it there", but=_OF_A_GRAPH)
        schema = schema_file.read_schema(source)
    elif is_database(source):
        schema = schema_of_database(database_at(source), options, choices or {})
    else:
        schema = keywords.schema_of_edges(source, options)
    return replace(schema, **{name: options[name] for name in _OF_A_GRAPH if name in options})


def infer(
    source: Any,
    options: Options,
    storage: Storage | None = None,
    model: SavedModel | Choices | None = None,
    run: Run = PLAIN_RUN,
) -> Sources:
    """A saved `model` settles what the options leave open, as it was settled for its own graph."""
    fitted, choices = (None, model) if isinstance(model, dict) else (model, model and model.schema)

    def inferred(judged_until: float | None) -> Sources:
        inference = _Inference(source, options, storage, fitted, choices or None, judged_until)
        with inference.database or nullcontext():
            return inference.sources(run)

    sources = inferred(None)
    # Only now is it known whether some rows are later than those to predict.
    if storage or model or (time := dated_labels.time_before_later_rows(sources)) is None:
        return sources
    del sources
    return inferred(time)


def infer_edges(
    source: Any, options: Options, known_ids: pa.ChunkedArray, choices: dict[str, Any] | None
) -> list[EdgeSource]:
    """More edges for a graph that has these ids, and was read with these choices."""
    inference = _Inference(source, options, None, None, choices)
    (section,) = stated_schema(source, options).edges
    return inference.open_edges(inference.edge_source(1, section), [known_ids])


class _Inference:
    def __init__(
        self,
        source: Any,
        options: Options,
        storage: Storage | None,
        model: SavedModel | None,
        choices: dict[str, Any] | None,
        judged_until: float | None = None,
    ) -> None:
        self._judged_until = judged_until
        self._schema = stated_schema(source, options, choices)
        self._options, self._model, self.database = options, model, self._schema.database
        self._origin = schema_file.origin_of(source) if schema_file.is_schema(source) else ""
        self._is_dict, self._choices = isinstance(source, Mapping), choices or {}
        directed = self._schema.directed
        directed = model.features.directed if model and directed is None else directed
        is_unweighted = all(own.weights is False for own in self._schema.edges)
        repeated = self._schema.repeated or (
            "max" if is_unweighted else self._choices.get("repeated")
        )
        check_rule(repeated or "sum")
        self._found = Sources([], {}, bool(directed), repeated, storage, self._schema.notes)
        self._found.summarises = options.get("edge_columns", True)
        self._found.as_of, self._is_settled = self._schema.as_of, bool(model or choices)
        if self._origin:
            schema_file.name_relations(
                self._schema.edges, by_position=bool(model) and "edges" not in self._choices
            )
        self._opener, self._notes = TableOpener(storage, self._found.notes), self._found.notes

    def sources(self, run: Run) -> Sources:
        """The edges come first, since they show the types and the ids that the nodes have."""
        stated = [self.edge_source(*own) for own in enumerate(self._schema.edges, start=1)]
        if len(stated) != 1 or not self._read_whole_graph(stated[0], run):
            for source in stated:
                known = self._first_column_of_nodes(source.section)
                with source.naming():
                    self._found.edges += self.open_edges(source, known)
            sections = self._schema.nodes or self._node_sections()
            self._found.nodes = {
                name: self._node_source(name, own) for name, own in sections.items()
            }
        self._infer_nodes()
        tables: list[Source[Any]] = [*self._found.edges, *self._found.nodes.values()]
        if self._found.as_of is not None and all(
            edge_values.time_column(own) is None for own in tables
        ):
            raise ValueError(
                f"{option('as_of')} needs a table with times: see {option('time_column')}"
            )
        return self._found

    def edge_source(self, number: int, section: EdgeSection) -> EdgeSource:
        place = f"the edges {section.types}" * self._is_dict
        place = f"{self._origin}, edges no. {number}" if self._origin else place
        if self._model and (flattening := self._model.features.flattening):
            section.types = section.types or flattening.end_types
        source = EdgeSource(section, place, bool(self._origin), is_settled=self._is_settled)
        source.judged_until, source.needs_times = self._judged_until, self._needs_times()
        source.earlier = saved_choices.of_edges(self._choices, source)
        saved_choices.give_flags_again(source)
        return source

    def _needs_times(self) -> bool:
        """A saved model has settled which tables have times, and so have a database's keys."""
        nodes = [*self._schema.nodes.values()]
        if self._is_settled or (self.database and nodes and not self._origin):
            return False
        sections = nodes + [own.labels for own in nodes]
        named = [getattr(own, "label_time_column", None) for own in sections]
        return any(own is not None for own in (*named, self._options.get("label_time_column")))

    def _node_source(self, name: str, section: NodeSection) -> NodeSource:
        place = f"the type {quoted(name)}" * (name != ONE_TYPE)
        place = f"{self._origin}, nodes.{name}" if self._origin else place
        earlier = self._choices.get("nodes", {}).get(name, {})
        # Labels would replace a saved classifier, so they must then be asked for.
        tasks = self._model.task_tensors if self._model else ()
        has_classifier = any(name.startswith(("classify.", "regress.")) for name in tasks)
        may_guess = self._options.get("guess_label", True) and not has_classifier
        if has_classifier or not (may_guess or "label_column" in earlier.get("stated", ())):
            earlier = earlier | {"label_column": None}
        source = NodeSource(
            section, place, bool(self._origin), earlier=earlier, may_guess_label=may_guess
        )
        source.judged_until = self._judged_until
        source.fitted = self._model.features.rules_for(name) if self._model else None
        saved_choices.give_flags_again(source)
        return source

    def _read_whole_graph(self, source: EdgeSource, run: Run) -> bool:
        """If the source is one."""
        found, options = self._found, self._options
        with source.naming():
            graph = whole_graphs.read(source.section, options, found.directed, self._notes, run)
        if graph is None:
            return False
        found.whole, found.bipartite_sets = source.section, graph.bipartite_sets
        for key, edges in graph.edges.items():
            section = EdgeSection(types=key[::2], name=key[1])
            found.edges.append(EdgeSource(section, graph.place_of(key), numbered=edges))
        sections = self._schema.nodes or {
            name: keywords.node_section(options) for name in graph.nodes
        }
        if [*sections] == [ONE_TYPE] and not self._origin:
            sections = keywords.node_sections(options, [ONE_TYPE], None, self._opener.top)
        for name, nodes in graph.nodes.items():
            found.nodes[name] = self._node_source(name, sections.get(name, NodeSection()))
            found.nodes[name].numbered = nodes
        return True

    def open_edges(self, stated: EdgeSource, known: list[pa.ChunkedArray]) -> list[EdgeSource]:
        """A section for each table that the stated one stands for."""
        section = stated.section
        suffix = file_formats.suffix_of_source(section.table, section.format)
        if names_files(section.table) and suffix not in file_formats.ARRAYS:
            found = self._open_edge_files(stated)
        elif is_table(section.table):
            found = [replace(stated, table=self._opener.tables(section.table, section, "edge")[0])]
        else:
            return [replace(stated, table=edge_table_of_arrays(section), is_converted=True)]
        listed_nodes = known
        for source in sorted(found, key=lambda own: not own.is_converted):
            if section.format == "matrix":
                source.table, source.is_converted = edge_table_of_matrix(source.rows, section), True
                source.section.types = section.types or (ONE_TYPE, ONE_TYPE)
            if not source.is_converted:
                source.earlier = saved_choices.of_edges(self._choices, source)
                edge_columns.infer(source, known, self._found, len(found) > 1)
            for at in source.endpoints:
                odd_ids.drop_missing(source, at, listed_nodes, self._notes)
                odd_ids.restore_numbers(source, at)
            if "nodes" not in self._options:
                known = known + [source.rows.columns[at] for at in source.endpoints]
        return found

    def _open_edge_files(self, stated: EdgeSource) -> list[EdgeSource]:
        section, every = stated.section, files_of(stated.section.table)
        given = node_sources(self._schema, self._options)
        others = {path.resolve() for own in given for path in files_of(own)}
        files = [path for path in every if path.resolve() not in others] or every
        if len(files) < len(every):  # A folder or a pattern may take in the other tables.
            self._notes.append(f"read no edges from {listed([p for p in every if p not in files])}")

        def source_of(paths: list[Path]) -> EdgeSource:
            table = section.table if paths == every else paths if paths[1:] else paths[0]
            name = section.name if paths == files else section.name or UNNAMED  # It joins them.
            return replace(stated, section=replace(section, table=table, name=name))

        suffixes = {path: file_formats.suffix_of(path, section.format) for path in files}
        found, lists = [], [p for p in files if suffixes[p] in file_formats.ADJACENCY_LISTS]
        for path in lists:
            found.append(source := source_of([path]))
            budget = storage.budget if (storage := self._found.storage) else None
            source.table = read_adjacency_lists(
                path, suffixes[path] == ".sif", source.section, self._notes, budget
            )
            source.is_converted = True
        try:
            rest = [path for path in files if path not in lists]
            tables = self._opener.tables(rest, section, "edge") if rest else []
        except UnevenRowsError as error:
            raise ValueError(f"{error}{advice_on_uneven(error.rows)}") from None
        # A folder may also hold nodes.csv, which nothing shows to be no edges.
        for path in map(Path, [section.table] if is_path(section.table) else section.table):
            inside = [
                table for table in tables if path.is_dir() and table.files[0].is_relative_to(path)
            ]
            check_are_one(inside, f"one table, so name the edge files in {path}")
        if len(tables) == 1:
            return [*found, replace(source_of(rest), table=tables[0])]
        return found + [replace(source_of([*table.files]), table=table) for table in tables]

    def _first_column_of_nodes(self, edges: EdgeSection) -> list[Any]:
        """Where all the nodes are in one table, its ids help to tell the edge table's columns."""
        is_plain = edges.types in (None, (ONE_TYPE, ONE_TYPE)) and not keywords.is_by_type(
            self._options
        )
        if not is_plain or "nodes" not in self._options:
            return []
        section = self._node_source(ONE_TYPE, keywords.node_section(self._options)).section
        table = self._opener.keyed(section, "node")
        return [] if table.is_opaque(0) else table.columns[:1]

    def _node_sections(self) -> dict[str, NodeSection]:
        edges, names = self._found.edges, None
        if edges[0].section.types is None:
            names = endpoint_types.infer(edges, keywords.is_by_type(self._options), self._notes)
        types = list(dict.fromkeys(name for source in edges for name in source.key[::2]))
        return keywords.node_sections(self._options, types, names, self._opener.top)

    def _infer_nodes(self) -> None:
        """All tables are opened first, since one's keys help to find another's ids."""
        nodes = self._found.nodes
        for source in nodes.values():
            with source.naming():
                if source.section.table is not None:
                    source.table = self._opener.keyed(source.section, "node")
                    id_columns.find_keys(source)
        for name, source in nodes.items():
            with source.naming():
                references = partial(id_columns.references_to, name, self._found)
                id_columns.infer(source, name, references, self._notes)
                self._date_nodes(source)
                self._open_labels(source)
                node_columns.infer(source, references, self._notes)

    def _date_nodes(self, nodes: NodeSource) -> None:
        nodes.is_cut, section = self._found.as_of is not None, nodes.section
        if nodes.table is not None and section.labels is None and section.time_column is None:
            section.time_column = section.label_time_column
        if nodes.table is None:
            nodes.section.refuse(["time_column"], "needs a 'table'")
        elif (at := edge_values.time_column(nodes)) is not None:
            cell_formats.infer(nodes, {at: cell_formats.of_times})
            if nodes.is_cut:
                cutoff.drop_later_rows(nodes, self._found.as_of, self._notes)

    def _open_labels(self, nodes: NodeSource) -> None:
        if section := label_section(nodes.section):
            earlier = nodes.earlier.get("label_table", {})
            nodes.labels = Source(section, nodes.place, nodes.is_written, earlier=earlier)
            saved_choices.give_flags_again(nodes.labels)
            nodes.labels.table = self._opener.keyed(section, "label")
            own = nodes.section
            own.labels, own.labels_header, own.label_column = section, None, None
            own.label_time_column, own.label_separator, own.missing_labels = None, None, []
            own.id_column = None if own.table is None else own.id_column


def node_sources(schema: Schema, options: Options) -> list[Any]:
    """The paths that hold the nodes, the features and the labels."""
    given = [options.get(name) for name in keywords.DATA]
    tables, features, labels = (
        [*own.values()] if isinstance(own, Mapping) else [own] for own in given
    )
    for own in schema.nodes.values():
        tables += [own.table, getattr(own.labels, "table", None)]
        features += [own.features, own.labels]
    # A list of labels is no list of paths.
    return [*filter(names_files, tables), *filter(is_path, features + labels)]
