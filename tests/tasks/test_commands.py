import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import crgnn

HOSTILE = "<script>alert(1)</script> $title"


@pytest.fixture
def files(write):
    """Two cliques of ten, less a few edges, with a label on every other node."""
    ends = [(u, v) for u in range(20) for v in range(u) if u // 10 == v // 10 and u - v != 5]
    edges = "".join(f"<b>{u},<b>{v}\n" for u, v in ends)
    labels = ["plain", HOSTILE]
    rows = (f"<b>{at},{at // 10 + at / 200},{labels[at // 10] * (at % 2)}\n" for at in range(20))
    nodes = write("n.csv", "id,size,team\n" + "".join(rows))
    return f"{write('e.csv', edges)} --nodes {nodes} --label-column team --dim 8 --epochs 5"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = [], [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data + "\n"


def test_classify_and_its_report(run, files):
    status, out, _ = run(f"classify {files} -o classes.csv --report r.html --json")
    result, table = json.loads(out), pd.read_csv("classes.csv")
    assert (status, result["accuracy"], result["macro_f1"], result["held_out"]) == (0, 1, 1, 10)
    assert table["class"].tolist() == ["plain"] * 10 + [HOSTILE] * 10
    assert table["given_label"].isna().tolist() == [True, False] * 10
    assert table["probability"].between(0.5, 1).all()

    page = Page("r.html")
    assert not {"script", "b", "link"} & set(page.tags)
    assert (page.sources, page.tags.count("polyline")) == ([], 3)
    assert page.tags.count("circle") == 20
    for text in (HOSTILE, "Variance of the norms", "Raw features", "Untrained encoder", "100.0%"):
        assert text in page.text


def test_cluster(run, files):
    status, out, _ = run(f"cluster {files} -o clusters.parquet --report r.html --json")
    result = json.loads(out)
    assert (status, result["k"], result["accuracy"], result["nmi"]) == (0, 2, 1, 1)
    assert pd.read_parquet("clusters.parquet")["cluster"].diff().abs().sum() == 1
    assert "cluster 1" in Page("r.html").text
    assert run(f"cluster {files} -k 3")[1].startswith("3 clusters\n")


def test_links(run, files):
    status, out, _ = run(f"links {files} -o links.tsv -k 1 --save-model m --report r.html --json")
    table, scores = pd.read_csv("links.tsv", sep="\t"), json.loads(out)["evaluation"]
    cliques = table[["id", "partner"]].map(lambda node: int(node[3:]) // 10)
    assert (status, len(table)) == (0, 20)
    assert cliques["id"].equals(cliques["partner"])
    assert min(scores["embeddings"]["auc"], scores["adamic_adar"]["auc"]) > 0.7
    assert "Adamic-Adar" in Page("r.html").text

    _, out, _ = run("links e.csv --nodes n.csv -o again.tsv -k 1 --from-model m")
    assert out.startswith("no evaluation: the saved model may have seen any edge")
    assert Path("again.tsv").read_text() == Path("links.tsv").read_text()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("classify", "no labels: pass --labels"),
        ("cluster -k 4", "k must be from 1"),
        ("links", "the graph is complete"),
        ("links -o links.npy", "must end in one of"),
    ],
)
def test_a_task_that_cannot_be_done_does_not_train(run, write, command, cause):
    write("e.csv", "1,2\n2,3\n3,1\n")
    status, _, err = run(f"{command} e.csv")
    assert status == 1
    assert cause in err
    assert "epoch" not in err


@pytest.mark.filterwarnings("ignore:the embeddings have collapsed")
@pytest.mark.parametrize("flags", ["--dim 1", "--epochs 0"])
def test_a_report_on_two_nodes(run, write, flags):
    assert run(f"embed {write('e.csv', '1,2')} -o z.csv --report r.html {flags}")[0] == 0
    assert Page("r.html").tags.count("circle") == 2


def test_the_norm_curve_is_of_the_encoders_output(graph):
    def fitted(epochs):
        return crgnn.Embedder(preset="paper", dim=8, epochs=epochs, random_state=0).fit(graph)

    norms = np.linalg.norm(fitted(3).transform(graph), axis=1)
    assert fitted(4).norm_curve_[3] == pytest.approx((norms.mean(), norms.var()), rel=1e-4)
