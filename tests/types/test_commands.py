import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.usefixtures("files")
JOB = "ratings.csv --types user,film --nodes film=films.csv"
QUICK = f"{JOB} --dim 16 --epochs 2"


def test_every_format_has_the_type_and_the_id(run):
    status, out, _ = run(f"embed {QUICK} -o z.csv --save-model m.safetensors --json")
    assert (status, json.loads(out)["types"]) == (0, {"user": 60, "film": 90})
    table = pd.read_csv("z.csv")
    assert table.columns[:3].tolist() == ["type", "id", "z0"]
    keys = [("user", n) for n in range(60)] + [("film", n) for n in range(90)]
    assert list(zip(table["type"], table["id"], strict=True)) == keys

    again = "embed ratings.csv --nodes films.csv --from-model m.safetensors"
    assert run(f"{again} -o z.npy")[0] == run(f"{again} -o z.vec")[0] == 0
    np.testing.assert_allclose(np.load("z.npy"), table.iloc[:, 2:], atol=1e-5)
    assert Path("z.ids.txt").read_text().splitlines() == [f"{t}\t{n}" for t, n in keys]
    assert Path("z.vec").read_text().splitlines()[61].startswith("film:0 ")
    assert run(f"{again} --type FILM -o films.parquet")[0] == 0
    films = pd.read_parquet("films.parquet")
    assert set(films["type"]) == {"film"}
    np.testing.assert_allclose(films.iloc[:, 2:], table.iloc[60:, 2:], atol=1e-5)


def test_classify_takes_the_labelled_type(run, films):
    assert run(f"classify {QUICK} -o c.csv --report r.html")[0] == 0
    table = pd.read_csv("c.csv")
    assert set(table["type"]) == {"film"}
    assert table["given_label"].tolist() == films["label"].tolist()
    assert (table["class"] == films["label"]).mean() > 0.9
    page = Path("r.html").read_text()
    assert page.count("<circle") == 90
    assert "<title>film 4: love</title>" in page
    assert "no node of the type 'user' has a label" in run(f"classify {QUICK} --type user")[2]


def test_cluster_takes_a_type(run):
    assert run(f"cluster {QUICK} --type user -k 3 -o c.csv --report r.html")[0] == 0
    table = pd.read_csv("c.csv")
    assert (set(table["type"]), len(table)) == ({"user"}, 60)
    assert table.groupby(table["id"] % 3)["cluster"].agg(lambda c: c.mode()[0]).nunique() == 3
    status, _, log = run(f"cluster {QUICK} --type actor")
    assert (status, "epoch" in log) == (1, False)
    assert "no type 'actor'; it has 'user', 'film'" in log


def test_a_types_table_is_never_overwritten(run):
    assert run(f"embed {QUICK} -o films.csv")[0] == 1
    assert "once for each type" in run(f"embed {QUICK} --nodes films.csv -o z.csv")[2]
    twice = "embed ratings.csv --nodes ratings.csv --nodes films.csv -o z.csv"
    assert "once for each type" in run(twice)[2]


@pytest.mark.parametrize("types", ["'user film'", "'user;film'", "user-film", "user --types film"])
def test_the_types_as_people_type_them(run, types):
    _, out, _ = run(f"embed ratings.csv --types {types} -o z.npy --dim 8 --epochs 0 --json")
    assert json.loads(out)["types"] == {"user": 60, "film": 90}
