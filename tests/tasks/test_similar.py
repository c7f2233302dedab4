import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from crgnn.graph import NodeTypes
from crgnn.io.outputs import write_embeddings

Z = np.array([[1, 0], [0, 1], [3, 0.3], [1, 1], [0, 0]], np.float32)
TYPES = NodeTypes(("user", "film"), np.array([0, 0, 1, 1, 1]))


def pairs(run, command, *columns):
    status, out, err = run(f"similar {command} --json")
    assert status == 0, err
    return [tuple(row[name] for name in columns) for row in json.loads(out)["similar"]]


@pytest.mark.parametrize("asked", [2, 12])
def test_the_partners_are_the_nearest_by_cosine(run, asked):
    z = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    write_embeddings(Path("z.csv"), np.arange(50), z)
    assert run(f"similar z.csv {' '.join(map(str, range(asked)))} -k 3 -o out.csv")[0] == 0
    table, cosines = pd.read_csv("out.csv"), (cosine_similarity(z) - 3 * np.eye(50))[:asked]
    assert list(table) == ["id", "partner", "rank", "score"]
    assert table["partner"].tolist() == np.argsort(-cosines)[:, :3].ravel().tolist()
    assert table["rank"].tolist() == [1, 2, 3] * asked
    np.testing.assert_allclose(table["score"], cosines[table["id"], table["partner"]], atol=1e-5)


@pytest.mark.parametrize("name", ["z.csv", "z.npy", "z.txt"])
def test_types_filter_the_partners_and_choose_the_names(run, write, name):
    write_embeddings(Path(name), np.array([1, 2, 1, 2, 3]), Z, TYPES)
    write("films.csv", "id,year,director_name,title\n2,1999,Ann,Two\n1,2001,Bob,One\n")
    found = pairs(run, f"{name} user:1 --type FILM --nodes films.csv", "partner", "partner_name")
    assert found == [("1", "One"), ("2", "Two"), ("3", "")]
    assert pairs(run, f"{name} 1 --type film -k 1", "type", "partner") == [("film", "2")]


def test_names_stay_text(run, write):
    write_embeddings(Path("z.npy"), np.array(["a.", "ab", "é", "007", "7"]), Z)
    write("n.csv", "id,called\né,=1+1\na.,\x1b[2Jx\n")
    out = run("similar z.npy a. -k 1 --nodes n.csv")[1]
    assert out.split()[6:] == ["a.", "é", "1", "0.9950", "[2Jx", "=1+1"]
    with pytest.warns(RuntimeWarning, match="spreadsheet"):
        run("similar z.npy a. -k 1 --nodes n.csv -o out.csv")
    assert pd.read_csv("out.csv")["partner_name"].tolist() == ["'=1+1"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("9", "no id '9'"),
        ("1", "ask for one of 'user:1', 'film:1'"),
        ("3 --type actor", "no type 'actor'"),
        ("3 --nodes n.csv", "--nodes TYPE=n.csv"),
        ("3 --nodes film=n.csv", "with --name-column"),
        ("3 --name-column a", "pass --nodes"),
        ("3 -o z.csv", "it is also an input"),
    ],
)
def test_a_mistake_is_named(run, write, flags, message):
    write_embeddings(Path("z.csv"), np.array([1, 2, 1, 2, 3]), Z, TYPES)
    write("n.csv", "id,a,b\n1,x,y\n")
    status, _, err = run(f"similar z.csv {flags}")
    assert status == 1
    assert message in err


def test_it_imports_neither_torch_nor_scikit_learn(write):
    write("z.csv", "id,z0\na,1\nb,2\n")
    write("n.csv", "id,name\na,Ann\nb,Bob\n")
    words = "-X importtime -m crgnn similar z.csv a --nodes n.csv -o out.csv"
    done = subprocess.run([sys.executable, *words.split()], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "Bob" in Path("out.csv").read_text()
    assert imported & {"numpy", "torch", "sklearn"} == {"numpy"}


def test_a_name_with_a_colon_is_a_local_file(run):
    write_embeddings(Path("z-10:30.parquet"), np.arange(5), Z)
    names = pd.DataFrame({"id": [0, 2], "name": ["Ann", "Bob"]})
    names.to_parquet(Path("n-10:30.parquet").absolute())
    assert run("similar z-10:30.parquet 0 -k 1 --nodes n-10:30.parquet -o s-1:2.parquet")[0] == 0
    assert pd.read_parquet(Path("s-1:2.parquet").absolute())["partner_name"].tolist() == ["Bob"]


@pytest.mark.parametrize("flags", ["a", "a --json", "gone", "a --type gone", "a --nodes n.csv"])
def test_no_control_code_in_an_id_or_a_type_is_printed(run, write, flags):
    codes = "\x1b]0;x\x07\x9b2J\r"
    types = NodeTypes(("user", f"film{codes}"), TYPES.numbers)
    write_embeddings(Path("z.parquet"), np.array([f"b{codes}", "a", "c", codes, "e"]), Z, types)
    write("n.csv", "id,name\na,Ann\n")
    assert "".join(run(f"similar z.parquet {flags}")[1:]).replace("\n", "").isprintable()
