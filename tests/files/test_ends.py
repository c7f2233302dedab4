"""Which columns of an edge table are its ends."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import crgnn
from tests.files.samples import edges_of

ROWS = 400
RANDOM = np.random.default_rng(0)


def drawn(values, form="{}", start=0):
    return [form.format(start + number) for number in RANDOM.integers(values, size=ROWS)]


COLUMNS = {
    "word_a": drawn(100, "A{}"),
    "word_b": drawn(100, "A{}"),
    "word_c": drawn(100, "A{}"),
    "int_a": drawn(100),
    "int_b": drawn(100),
    "phone_a": drawn(100, start=2_125_550_000),
    "phone_b": drawn(100, start=2_125_550_000),
    "arxiv_a": drawn(100, "0704.{}", 1000),
    "arxiv_b": drawn(100, "0704.{}", 1000),
    "item": drawn(60, "i{}"),
    "small_int": drawn(30),
    "large_int": drawn(5000),
    "row_word": [f"t{row}" for row in range(ROWS)],
    "row_int": [str(row) for row in range(ROWS)],
    "next_int": [str(row + 1) for row in range(ROWS)],
    "parent_word": [f"t{RANDOM.integers(max(row, 1)) // 2}" for row in range(ROWS)],
    "parent_int": [str(RANDOM.integers(max(row, 1)) // 2) for row in range(ROWS)],
    "year_a": drawn(25, start=2000),
    "year_b": drawn(25, start=2000),
    "date_a": drawn(18, "2024-01-{}", 10),
    "date_b": drawn(18, "2024-01-{}", 10),
    "us_date": drawn(12, "03/{}/2024", 13),
    "clock": drawn(40, "12:{}:00", 10),
    "unix": drawn(10**6, start=1_700_000_000),
    "amount": drawn(900, "{}.25"),
    "three": drawn(3, "rel{}"),
    "three_int": drawn(3),
    "twenty": drawn(20, "rel{}"),
    "hub": ["hub"] * ROWS,
    "sparse": ["A1" if row % 9 == 0 else "" for row in range(ROWS)],
    "stamp": drawn(5000, "20240131T1{}", 10_000),
    "mailed": drawn(18, "Mon {} Jan 2024 10:15:00 +0000", 10),
    "other_int": drawn(20, start=1000),
    "port_a": drawn(30, "P{}"),
    "port_b": drawn(30, "P{}"),
    "ten": drawn(12, "rel{}"),
}
COLUMNS["city_a"] = [f"city{int(user[1:]) % 15}" for user in COLUMNS["word_a"]]
COLUMNS["city_b"] = [f"city{int(user[1:]) % 15}" for user in COLUMNS["word_b"]]
COLUMNS["city_item"] = [f"city{int(item[1:]) % 15}" for item in COLUMNS["item"]]


def saved(write, columns, header):
    rows = zip(*(COLUMNS[name] for name in columns.split()), strict=True)
    return write("e.csv", "\n".join([header] * bool(header) + [",".join(row) for row in rows]))


def pairs_of(columns, ends):
    return set(zip(*(COLUMNS[columns.split()[at]] for at in ends), strict=True))


def read_pairs(path, **options):
    """The columns are drawn apart, so nothing would show that their numbers are of one type."""
    types = {} if "_id" in Path(path).read_text()[:50] else {"types": "node"}
    return set(edges_of(crgnn.load(path, directed=True, **types, **options)))


def without_loops(pairs):
    return {(u, v) for u, v in pairs if u != v}


@pytest.mark.parametrize(
    ("columns", "header", "ends"),
    [
        ("row_word date_a word_a word_b amount", "txn_id,date,from_account,to_account,sum", (2, 3)),
        ("row_word date_a word_a word_b", "txn,day,payer,payee", (2, 3)),
        ("row_word date_a word_a word_b amount", None, (2, 3)),
        ("row_int word_a word_b", "txn,to_account,from_account", (2, 1)),
        ("row_word large_int word_a word_b", "txn,serial,payer,payee", (2, 3)),
        ("row_int int_a int_b", "id,node1,node2", (1, 2)),
        ("row_int int_a int_b", "txn_id,buyer,seller", (1, 2)),
        ("row_int int_a int_b", None, (1, 2)),
        ("row_int word_a item", "id,source,target", (1, 2)),
        ("unix int_a int_b", None, (1, 2)),
        ("us_date clock word_a word_b", "day,hour,caller,callee", (2, 3)),
        ("amount word_a word_b", "paid,payer,payee", (1, 2)),
        ("word_a amount word_b", None, (0, 2)),
        ("word_a three word_b", None, (0, 2)),
        ("word_a twenty word_b", None, (0, 2)),
        ("int_a three_int int_b", None, (0, 2)),
        ("word_a twenty word_b", "head,relation,tail", (0, 2)),
        ("word_a twenty word_b", "subject,predicate,object", (0, 2)),
        ("word_a three item", None, (0, 2)),
        ("date_a word_a item", "day,shopper,bought", (1, 2)),
        ("date_a date_b word_a word_b", "start,end,pickup,dropoff", (2, 3)),
        ("row_word word_a city_a word_b city_b amount", "txn,payer,home,payee,town,sum", (1, 3)),
        ("date_a row_word parent_word", "hired,employee,manager", (1, 2)),
        ("stamp int_a int_b", "when,caller,callee", (1, 2)),
        ("mailed word_a item", "when,shopper,bought", (1, 2)),
        # The first two stay.
        ("word_a word_b date_a date_b", "payer,payee,from,to", (0, 1)),
        ("word_a word_b word_c amount", "payer,payee,broker,sum", (0, 1)),
        ("word_a item city_a city_item", "user,item,user_city,item_city", (0, 1)),
        ("word_a item year_a year_b", "person,firm,start_year,end_year", (0, 1)),
        ("word_a item sparse", "user,item,referrer", (0, 1)),
        ("int_a small_int three_int unix", "userId,movieId,rating,timestamp", (0, 1)),
        ("int_a small_int large_int", None, (0, 1)),
        ("row_int next_int int_a", None, (0, 1)),
        ("row_int parent_int large_int", None, (0, 1)),
        ("row_int parent_int twenty", "employee_id,manager_id,department", (0, 1)),
        ("row_word parent_word twenty", "employee_id,manager_id,department", (0, 1)),
        ("phone_a phone_b large_int twenty", "caller,callee,seconds,tower", (0, 1)),
        ("arxiv_a arxiv_b", None, (0, 1)),
        ("arxiv_a arxiv_b small_int", "citing,cited,times", (0, 1)),
        ("word_a arxiv_a", "author,paper", (0, 1)),
        ("int_a small_int int_b", "user_id,item_id,count", (0, 1)),
        ("word_a three small_int", "user_id,item_id,count", (0, 1)),
        ("hub row_word small_int twenty", "node1,node2,age,team", (0, 1)),
        ("hub row_word three", None, (0, 1)),
        ("word_a three small_int", None, (0, 1)),
        ("row_word item", None, (0, 1)),
    ],
)
def test_the_ends_are_the_columns_that_share_ids(write, columns, header, ends):
    found = read_pairs(saved(write, columns, header), weights=False, ratings=False)
    assert without_loops(found) == without_loops(pairs_of(columns, ends))


@pytest.mark.parametrize(
    ("columns", "header", "why"),
    [
        ("row_word date_a word_a word_b word_c", None, "several pairs of columns share ids"),
        ("row_word word_a item amount", "order_id,shopper,bought,sum", "'order_id' has another"),
        ("row_int int_a item", "order_id,customer_id,sku", "'order_id' has another"),
        ("word_a item word_b", "user,item,referrer", "'user', 'referrer' share ids"),
        ("int_a small_int int_b", None, "share ids.*format='adjlist'"),
        ("unix small_int large_int", None, "'column 1' may hold timestamps"),
        ("int_a three large_int", None, "'column 2' has only a few values"),
        ("hub row_word int_a int_b", None, "share ids"),
        ("word_a large_int word_b", "payer,sum,payee", "'payer', 'payee' share ids"),
        ("int_a large_int int_b", "payer,sum,payee", "'payer', 'payee' share ids"),
        ("item large_int port_a port_b", "airline,flight,dep,arr", "'dep', 'arr' share ids"),
        ("int_a three int_b", "student,course,score", "'student', 'score' share ids"),
        ("int_a other_int int_b", None, "share ids"),
        ("word_a item word_b", None, "share ids"),
        ("word_a ten item", None, "may name the kind of an edge"),
        ("word_a amount item", "patient,diagnosis,doctor", "'diagnosis' holds amounts"),
        ("word_a date_a", "user,joined", "'joined' holds dates"),
        ("word_a amount", "user,spent", "'spent' holds amounts"),
        ("date_a word_a item twenty", "day,user,item,shop", "'day' holds dates"),
        ("word_a word_b int_a int_b", "a,b,source,target", "are named like endpoints"),
        ("word_a word_b", "to_account,from_account", "named like a target"),
    ],
)
def test_doubt_is_an_error_that_the_flags_settle(write, columns, header, why):
    path = saved(write, columns, header)
    with pytest.raises(ValueError, match=why) as error:
        read_pairs(path)
    assert "source_column=... and target_column=..." in str(error.value)
    found = read_pairs(path, source_column=1, target_column=2, weights=False, header=bool(header))
    assert without_loops(found) == without_loops(pairs_of(columns, (0, 1)))


@pytest.mark.parametrize(("flag", "ends"), [("source_column", (3, 2)), ("target_column", (2, 3))])
def test_one_flag_finds_its_partner(write, flag, ends):
    columns = "row_word date_a word_a word_b"
    found = read_pairs(saved(write, columns, "txn,day,payer,payee"), **{flag: "payee"})
    assert without_loops(found) == without_loops(pairs_of(columns, ends))


def test_a_short_tables_row_id_is_no_end(write):
    rows = [f"{row},{20 + row % 3},{30 + row % 4}" for row in range(1, 9)]
    with pytest.raises(ValueError, match="'id' has another value on every row"):
        crgnn.load(write("e.csv", "\n".join(["id,user_id,friend_id", *rows])))


def test_a_column_that_gave_way_is_no_weight(write):
    graph = crgnn.load(saved(write, "int_a three_int int_b", None))
    assert "weights:" not in graph.summary
    assert (
        "weights: 'column 4'" in crgnn.load(saved(write, "int_a three int_b amount", None)).summary
    )


def test_the_ends_of_a_large_sparse_graph_are_found_in_typed_columns():
    rows, random = 60_000, np.random.default_rng(1)
    payer, payee = random.integers(10**9 * 7, 10**9 * 7 + 30_000, (2, rows))
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(300, size=rows), "D")
    frame = pd.DataFrame({"txn": range(rows), "day": day, "payer": payer, "payee": payee})
    assert "edges from 'payer' to 'payee'" in crgnn.load(frame).summary


def test_a_node_table_that_has_both_columns_settles_a_doubt(write):
    nodes = write("n.csv", "\n".join(["id", *{*COLUMNS["word_a"], *COLUMNS["item"]}]))
    graph = crgnn.load(saved(write, "word_a item word_b", "user,item,referrer"), nodes)
    assert "edges from 'user' to 'item'" in graph.summary
