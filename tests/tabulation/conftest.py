import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def population():
    """Coded rows with their true codes. The coder gives a fifth of the nurses a developer's code."""
    rng = np.random.default_rng(0)
    row_count = 4000
    true_codes = rng.choice(["29-1141", "15-1252", "47-2152"], row_count, p=[0.5, 0.3, 0.2])
    is_miscoded = (true_codes == "29-1141") & (rng.random(row_count) < 0.2)
    return pl.DataFrame(
        {
            "id": np.arange(row_count),
            "region": rng.choice(["north", "south"], row_count),
            "weight": rng.lognormal(0, 0.5, row_count).round(2),
            "true_code": true_codes,
            "occupation_code": np.where(is_miscoded, "15-1252", true_codes),
            "occupation_status": np.where(is_miscoded | (rng.random(row_count) < 0.1), "review", "coded"),
            "occupation_model": "soc 2018 static-00000000",
        }
    )
