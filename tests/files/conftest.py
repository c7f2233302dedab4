import pandas as pd
import pytest

import crgnn


@pytest.fixture
def load(write):
    """A graph whose node table has these columns."""

    def with_columns(columns, **options):
        table = pd.DataFrame(columns)
        table.insert(0, "id", [f"n{at}" for at in range(len(table))])
        edges = write("e.csv", "source,target\nn0,n1\n")
        return crgnn.load(edges, write("n.csv", table.to_csv(index=False)), **options)

    return with_columns
