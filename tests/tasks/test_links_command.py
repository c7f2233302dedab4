import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

QUICK = "--dim 8 --epochs 0"


@pytest.fixture
def ratings(write):
    """Users and films are both numbered from 0. Each user has six of a genre's eight films."""
    lines = [f"{u},{u % 3 * 8 + (u // 3 + at) % 8},{at}\n" for u in range(24) for at in range(6)]
    return write("r.csv", "user,film,time\n" + "".join(lines))


def test_users_get_the_films_that_they_lack(run, ratings):
    status, out, _ = run(f"links {ratings} -k 2 -o l.csv --reasons --no-evaluate --json {QUICK}")
    table = pd.read_csv("l.csv")
    assert (status, len(table), json.loads(out)["epochs"]) == (0, 48, 0)
    assert list(table) == ["id", "partner", "rank", "score", "type", "partner_type", "reason"]
    assert (table.partner // 8 == table.id % 3).all()
    assert ((table.partner - table.id // 3) % 8 >= 6).all()
    assert set(zip(table.type, table.partner_type, strict=True)) == {("user", "film")}
    assert table.reason.str.startswith("like its partners: ").all()

    run(f"links {ratings} -k 2 -o l.csv --type film --method cosine --no-evaluate {QUICK}")
    table = pd.read_csv("l.csv")
    assert set(zip(table.type, table.partner_type, strict=True)) == {("film", "user")}


def test_two_sides_are_recognised_without_types(run, write):
    write("p.tsv", "".join(f"u{u}\ti{(u + at) % 9}\n" for u in range(12) for at in range(3)))
    assert run(f"links p.tsv -o l.csv --no-evaluate {QUICK}")[0] == 0
    table = pd.read_csv("l.csv")
    assert list(table) == ["id", "partner", "rank", "score"]
    assert (set(table.id.str[0]), set(table.partner.str[0]), len(table)) == ({"u"}, {"i"}, 72)


def test_the_latest_edges_are_hidden(run, ratings):
    out = run(f"links {ratings} --time-column time --test-share 0.3 -k 4 {QUICK} --json")[1]
    result = json.loads(out)["evaluation"]
    assert (result["lists"]["split"], result["held_out"]) == ("time", 48)
    assert result["lists"]["ranker"]["recall"] > 0.9


def test_given_test_edges_score_the_written_lists(run, ratings, write):
    """The first is right, the second is of another genre, and the third's film is unknown."""
    write("t.csv", "film,user\n6,0\n1,1\n99,2\n")
    out = run(f"links {ratings} --test-edges t.csv -k 2 -o l.csv {QUICK}")[1]
    assert "left out 1 test edge " in out
    assert "2 hidden edges (given), in the lists of 2 nodes" in out
    assert "learned ranker       Recall@2  50.0%" in out
    assert 6 in pd.read_csv("l.csv").query("id == 0").partner.to_numpy()


def test_test_edges_of_another_relation_are_not_scored(run, write):
    kinds = {"likes": 1, "fears": 3}
    lines = [f"n{u},{verb},n{(u + step) % 12}\n" for u in range(12) for verb, step in kinds.items()]
    write("e.csv", "head,relation,tail\n" + "".join(lines))
    write("t.csv", "head,relation,tail\nn0,likes,n6\nn6,fears,n1\nn1,fears,n0\n")
    out = run(f"links e.csv --test-edges t.csv --relation fears --method cosine {QUICK}")[1]
    assert out.startswith("2 hidden edges (given)")
    assert "ranker" not in out.splitlines()[1]


def test_test_edges_may_be_an_array_and_are_taken_out_of_the_graph(run):
    np.save("e.npy", [range(30), np.roll(range(30), 1)])
    np.save("t.npy", [[0, 4, 9], [1, 3, 20]])
    _, out, err = run(f"links e.npy --test-edges t.npy --method cosine {QUICK}")
    assert out.startswith("3 hidden edges (given), in the lists of 6 nodes")
    assert "training without" in err


def test_it_says_when_a_baseline_wins(run, write):
    """The test edges lead to a hub in another part of the graph."""
    cliques = [(u, v) for u in range(40) for v in range(u) if u // 8 == v // 8 and u - v != 4]
    edges = cliques + [(40, leaf) for leaf in range(41, 60)]
    np.savetxt("e.txt", edges, "%d")
    np.savetxt("t.txt", [(u, 40) for u in range(40)], "%d")
    out = run(f"links e.txt --test-edges t.txt -k 1 {QUICK}")[1]
    assert "popularity beats the learned ranker on this graph" in out


def test_a_saved_scorer_is_used_and_a_missing_one_is_learned(run, ratings):
    run(f"links {ratings} --no-evaluate --save-model m -o first.csv --seed 5 {QUICK}")
    assert "learning" not in run(f"links {ratings} --from-model m -o again.csv")[2]
    assert Path("again.csv").read_text() == Path("first.csv").read_text()

    status, _, err = run(f"links {ratings} --from-model m --time-column time -o timed.csv")
    assert (status, "this graph has edges between two sides, times" in err) == (0, True)
    run(f"embed {ratings} -o z.npy --save-model plain --seed 5 {QUICK}")
    status, _, err = run(f"links {ratings} --from-model plain -o again.csv --seed 5")
    assert (status, "has no scorer" in err) == (0, True)
    assert Path("again.csv").read_text() == Path("first.csv").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--test-edges t.csv", "no edge in t.csv joins two ids of the graph"),
        ("--test-edges t.csv -o t.csv", "t.csv"),
        ("--test-edges t.csv --no-evaluate -o l.csv", "contradicts"),
        ("--test-edges t.csv --test-share 0.2", "no effect"),
        ("--test-share 2", "between 0 and 1"),
        ("--time-column time --test-share 0.001", "too few edges"),
        ("--type actor", "no type or relation 'actor'"),
        ("--reasons", "needs --output"),
    ],
)
def test_a_mistake_is_named_before_any_training(run, ratings, write, flags, cause):
    write("t.csv", "user,film\n77,88\n")
    status, _, err = run(f"links {ratings} {flags}")
    assert status == 1
    assert cause in err.splitlines()[-1]
    assert "training" not in err
