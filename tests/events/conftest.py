import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def payments():
    """Of 60 accounts over 90 days. The last ten accounts first appear in March."""
    rng, count = np.random.default_rng(0), 600
    seconds = np.sort(rng.integers(90 * 86_400, size=count))
    payers, payees = rng.integers(np.where(seconds < 61 * 86_400, 50, 60), size=(2, count))
    table = {
        "payer": [f"a{at}" for at in payers],
        "payee": [f"a{at}" for at in payees],
        "amount": (rng.lognormal(size=count) * (1 + 9 * (payers % 2))).round(2),
        "channel": np.where(rng.random(count) < 0.2 + 0.6 * (payers % 3 == 0), "card", "wire"),
        "when": (np.datetime64("2024-01-01") + seconds.astype("m8[s]")).astype(str),
    }
    return pd.DataFrame(table).sample(frac=1, random_state=0, ignore_index=True)
