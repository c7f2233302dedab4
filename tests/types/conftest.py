import numpy as np
import pandas as pd
import pytest

from tests.types.shops import planted_edges


@pytest.fixture
def ratings():
    """Users 0 … 59 and films 0 … 89. Each has the taste id % 3."""
    users, films = planted_edges(60, 90, 8, np.random.default_rng(0))
    return pd.DataFrame({"userId": users, "movieId": films}).drop_duplicates()


@pytest.fixture
def films():
    rng, ids = np.random.default_rng(1), np.arange(90)
    taste = np.array(["war", "love", "fun"])[ids % 3]
    return pd.DataFrame({"movieId": ids, "length": rng.normal(ids % 3, 1), "label": taste})


@pytest.fixture
def files(write, ratings, films):
    write("ratings.csv", ratings.to_csv(index=False))
    write("films.csv", films.to_csv(index=False))
