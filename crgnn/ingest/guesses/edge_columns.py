"""What the columns of an edge table hold: the endpoints, weights, relations and times."""

from dataclasses import replace
from functools import partial

from crgnn.ingest.adapters.adjacency_lists import advice_on_uneven
from crgnn.ingest.adapters.matrix_tables import looks_like_a_matrix
from crgnn.ingest.file_formats import for_adjacency_lists
from crgnn.ingest.guesses import cell_formats, edge_data, endpoint_types
from crgnn.ingest.guesses.column_evidence import FEWEST_ROWS, may_list_neighbours
from crgnn.ingest.guesses.endpoints import find_endpoints
from crgnn.ingest.guesses.headers import Columns, describe, edges_have_header, settle_header
from crgnn.ingest.schema_sections import IGNORE, EdgeSection
from crgnn.ingest.sources import NO, YES, EdgeSource, Sources
from crgnn.tables import column_names as names
from crgnn.tables import dates, ids
from crgnn.tables.file_sets import partitions_of
from crgnn.tables.numbers import is_number
from crgnn.tables.table import Table
from crgnn.wording import option, quoted

_FIRST_ROWS, _SAMPLED_ROWS, _MOST_DRAWN = 100, 1 << 18, 10
_NO_AND_YES = ["0", "0.0", "-1", "-1.0", *NO], ["1", "1.0", "+1", *YES]
_ROLES = {"is_edge": "0 means no edge in"}


def infer(
    source: EdgeSource, known_nodes: Columns, graph: Sources, is_one_of_several: bool
) -> None:
    directed, notes = graph.directed, graph.notes
    if len(source.rows.columns) < 2:
        lines = source.rows.slice(0, _FIRST_ROWS).text(0).to_pylist()
        advice = advice_on_uneven([line.split() or [""] for line in lines]) if lines else ""
        raise ValueError(
            f"{source.rows.source} has one column, and an edge needs a source and a target"
            + (advice or f": check {option('separator')}")
        )
    if not source.section.named_columns() and looks_like_a_matrix(source.rows):
        raise ValueError(
            f"{source.rows.source} looks like an adjacency matrix: if it is one, pass "
            f"{option('format', 'matrix')}, and else name the endpoints with {_endpoint_flags()}"
        )
    settle_header(source, "header", partial(edges_have_header, known_nodes=known_nodes))
    table, section, given = source.rows, source.section, replace(source.section)
    if not len(table):
        raise ValueError(f"{table.source} has a header and no edges")
    by_types = endpoint_types.named_after_types(table, given)
    pair, moved = find_endpoints(table, by_types, known_nodes, directed)
    if endpoint_types.are_crossed([table.names[at] for at in pair], given):
        pair = pair[1], pair[0]
    if by_types.source_column is None and by_types.target_column is None:
        _check_has_an_order(table, pair, directed or len({*(section.types or ())}) > 1)
    section.source_column, section.target_column = map(table.reference, pair)
    notes.append(
        "{}; edges from {} to {}".format(describe(table), *(quoted(table.names[at]) for at in pair))
    )
    if is_one_of_several and given.source_column is None and pair[0] == 0:
        _check_is_no_node_table(table)

    _settle_other_columns(source, given, pair, moved, graph)


def _settle_other_columns(
    source: EdgeSource, given: EdgeSection, pair: tuple[int, int], moved: bool, graph: Sources
) -> None:
    """The times come first, so that no other guess sees a row after the cut-off."""
    table, section, notes = source.rows, source.section, graph.notes
    rest = [at for at in range(len(table.columns)) if at not in pair]
    found = {"relation": _find_relations(table, given, pair)}
    found["time"] = edge_data.settle_times(source, rest, graph.as_of, notes)
    taken = {*found.values(), *map(table.find, given.named_columns())}
    ratings = edge_data.settle_ratings(source, [at for at in rest if at not in taken], notes)
    found["is_edge"] = _find_non_edges(source, {*pair, *found.values(), ratings})
    others = [at for at in rest if at not in (*found.values(), ratings)]
    # A column that gave way to the endpoints is no weight either, nor one beside ratings.
    later = [
        a for a in others if table.header or (ratings is None and (not moved or a > max(pair)))
    ]
    found["weight"] = weights = _find_weights(source, later)
    for role, at in found.items():
        if at is not None:
            setattr(section, f"{role}_column", table.reference(at))
            notes.append(f"{_ROLES.get(role, role + 's')}: {quoted(table.names[at])}")
    section.weights = False if weights is None else None
    cell_formats.infer(source, {} if weights is None else {weights: cell_formats.of_numbers})

    # What was turned off is not summarised either, nor what may be further neighbours.
    unread = [
        at for at in others if given.ratings is False and names.is_rating_name(table.names[at])
    ]
    hint = f"; {option('weight_column')} names weights" * (weights is None)
    if given.weights is False:
        unread, hint = unread + _likely_weights(table, later), ""
    if others and not moved and may_list_neighbours(table):
        unread, hint = others, hint + for_adjacency_lists()
    section.columns = {str(table.reference(at)): IGNORE for at in unread} | given.columns
    edge_data.settle_columns(source, [at for at in others if at != weights], hint, notes)


def _endpoint_flags() -> str:
    return f"{option('source_column')} and {option('target_column')}"


def _check_has_an_order(table: Table, pair: tuple[int, int], matters: bool) -> None:
    """A partition's column comes last, wherever it stood in the table that was exported."""
    partitions = partitions_of(table.files[0]) if matters and table.files else {}
    is_named = pair in (
        *names.find_qualified_endpoints(table.names),
        names.find_endpoints(table.names),
    )
    if not is_named and (
        found := [table.names[at] for at in pair if table.names[at] in partitions]
    ):
        raise ValueError(
            f"{table.source} has {quoted(found[0])} in the names of its folders, so nothing shows "
            f"whether that is the source or the target: pass {_endpoint_flags()}"
        )


def _find_non_edges(source: EdgeSource, taken: set[int | None]) -> int | None:
    """A table for link prediction labels its pairs 1 and 0. So does a table of frauds.

    Under any name, it shows in having drawn a whole number of other pairs for each edge.
    """
    table, section = source.rows, source.section
    if section.is_edge_column is not None or section.all_edges:
        return source.find("is_edge")
    others = [at for at in range(len(table.columns)) if at not in taken]
    for at in others:
        name = table.names[at]
        is_named = names.is_plain_label_name(name, table.names) or names.is_link_name(name)
        if not (is_named or others == [at]) or table.is_opaque(at):
            continue
        first = table.slice(0, 1).text(at)[0].as_py()
        is_weight = names.is_weight_name(name) if table.header else is_number(first)
        if is_weight or at == source.find("weight") or not any(first in own for own in _NO_AND_YES):
            continue
        no, yes = (ids.occurrences(table.columns[at], own).sum() for own in _NO_AND_YES)
        is_drawn = yes >= FEWEST_ROWS and no % yes == 0 and no <= _MOST_DRAWN * yes
        is_test = section.all_edges is False
        is_own = is_test and source.earlier.get("width") != len(table.columns)  # Unlike training's.
        if no and (yes or is_test) and no + yes == len(table) and (is_named or is_drawn or is_own):
            if is_test:
                return at
            raise ValueError(
                f"{table.source} has two values in {quoted(name)}: pass "
                f"{option('is_edge_column', table.reference(at))} if the rows with 0 or no are "
                f"pairs without an edge, or {option('all_edges', True)}"
            )
    return None


def _check_is_no_node_table(table: Table) -> None:
    """A shell's *.csv takes in nodes.csv too."""
    key, second, *_ = table.top
    if not names.is_id_name(key) or names.may_name_nodes(second) or names.find_endpoints(table.top):
        return
    if len(ids.number([ids.id_cells(table, 0)], table.storage, ordered=False)[1]) == len(table):
        raise ValueError(
            f"{table.source} has one row for each {quoted(key)}, as a node table does: pass it as "
            f"{option('nodes')}, or name its endpoints with {_endpoint_flags()}"
        )


def _find_relations(table: Table, given: EdgeSection, pair: tuple[int, int]) -> int | None:
    """In triples, words stand between the endpoints. Naming the endpoints leaves them out."""
    if given.relation_column is not None:
        return table.find(given.relation_column)
    if ":TYPE" in table.names:  # Neo4j's.
        return table.names.index(":TYPE")
    between = min(pair) + 1
    named = map(table.find, given.named_columns())
    if (
        between + 1 != max(pair)
        or table.is_opaque(between)
        or not {between, *pair}.isdisjoint(named)
    ):
        return None
    if table.header:
        return between if names.is_relation_name(table.names[between]) else None
    first = table.slice(0, _FIRST_ROWS).text(between).to_pylist()
    if any(is_number(cell) or dates.names_a_time(cell) for cell in first):
        return None
    cells = table.only(between).sample(_SAMPLED_ROWS).text(0)
    return between if 2 * len(cells.unique()) <= len(cells) else None


def _find_weights(source: EdgeSource, others: list[int]) -> int | None:
    table, section = source.rows, source.section
    was_unweighted = source.earlier.get("weights") is False and section.weights is None
    if section.weight_column is not None or section.weights is False or was_unweighted:
        return source.find("weight")
    return next(iter(_likely_weights(table, others)), None)


def _likely_weights(table: Table, others: list[int]) -> list[int]:
    if table.header:
        return [at for at in others if names.is_weight_name(table.names[at])]
    # With no names to go by: the only other column, unless it holds words or SNAP's timestamps.
    samples = {at: table.slice(0, _FIRST_ROWS).text(at).to_pylist() for at in others}
    if len(filled := [at for at, cells in samples.items() if any(cells)]) != 1:
        return []
    cells = samples[filled[0]]
    times = all(cell.isdecimal() and float(cell) > dates.UNIX_TIMES[0] for cell in cells)
    return filled if 2 * sum(map(is_number, cells)) >= len(cells) and not times else []
