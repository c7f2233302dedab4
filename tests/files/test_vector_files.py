import numpy as np
import pytest

from crgnn.graph import NodeTypes
from crgnn.io.outputs import write_embeddings
from crgnn.io.vector_files import read_vectors

pytestmark = pytest.mark.filterwarnings("ignore:.*spreadsheet would run")

IDS = np.array(["007", "=1+1", "'=1+1", "'plain", 'a,"b', "NA", "é:x"], object)
Z = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32)
NAMES = ["z.csv", "z.tsv.gz", "z.parquet", "z.npy", "z.txt"]


@pytest.mark.parametrize("name", NAMES)
def test_what_was_written_is_read_exactly(tmp_path, name):
    write_embeddings(tmp_path / name, IDS, Z)
    found = read_vectors(tmp_path / name)
    assert (found.ids.to_pylist(), found.types) == (list(IDS), None)
    assert np.array_equal(found.values, Z)
    assert np.array_equal(found.rows_for(IDS[::-2], None), Z[::-2])
    with pytest.raises(ValueError, match="lack 2 of the graph's 3 nodes, such as '7'"):
        found.rows_for(np.array(["007", "7", "8"]), None)


@pytest.mark.parametrize("name", NAMES)
def test_types_tell_equal_ids_apart(tmp_path, name):
    ids = np.array([1, 2, 3, 1, 2, 3, 4])
    types = NodeTypes(("user", "film"), np.array([0, 0, 0, 1, 1, 1, 1]))
    write_embeddings(tmp_path / name, ids, Z, types)
    found = read_vectors(tmp_path / name)
    assert np.array_equal(found.rows_for(ids[::-1], types.of_nodes[::-1]), Z[::-1])
    with pytest.raises(ValueError, match="such as '4' of the type 'user'"):
        found.rows_for(np.array([1, 4]), np.array(["user", "user"]))
    with pytest.raises(ValueError, match="lack" if name == "z.txt" else "several rows for '1'"):
        found.rows_for(np.array([1]), None)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("z.csv", "", "it is empty"),
        ("z.csv", "id,z0\n", "no vectors|Empty CSV"),
        ("z.csv", "source,target\n1,2\n", "its columns are 'source', 'target'"),
        ("z.csv", "id,z0,z1\na,1,2\nb,1\n", "Expected 3 columns, got 2"),
        ("z.csv", "id,z0\na,high\n", "high"),
        ("z.csv", "id,z0\na,1\nb,nan\n", "the vector of 'b' is not finite"),
        ("z.csv.gz", "id,z0\na,one\n", "z.csv.gz"),
        ("z.txt", "3 1\na 1\n", "promises 3 rows, and it has 1"),
        ("z.txt", "a b\n", "starts with the numbers"),
        ("z.parquet", "id,z0\n", "z.parquet"),
        ("z.xlsx", "", "must end in"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path / name)


def test_an_array_needs_its_own_ids(tmp_path):
    np.save(tmp_path / "z.npy", Z)
    with pytest.raises(FileNotFoundError, match=r"z\.ids\.txt, which has the ids"):
        read_vectors(tmp_path / "z.npy")
    (tmp_path / "z.ids.txt").write_text("a\nb\n")
    with pytest.raises(ValueError, match=r"7 rows, but .* has 2 ids"):
        read_vectors(tmp_path / "z.npy")
