import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def synthetic_postings():
    """3,000 postings whose skills and sector correlate with their code. `true_code` has every row's code."""
    rng = np.random.default_rng(5)
    rows = []
    for number in range(3000):
        group, member = rng.integers(1, 5), rng.choice(3, p=[0.55, 0.3, 0.15])
        code = f"{group}{member + 1}"
        skills = [
            f"craft{code}x{rng.integers(6)}" if rng.random() < 0.2 else f"general{rng.integers(12)}"
            for _ in range(rng.integers(0, 8))
        ]
        is_labelled = rng.random() < 0.6
        rows.append(
            {
                "id": number,
                "group": None if rng.random() < (0.05 if is_labelled else 0.25) else str(group),
                "code": code if is_labelled else None,
                "sector": "ABC"[member if rng.random() < 0.3 else rng.integers(3)],
                "skills": skills,
                "posted": f"2025-{number % 8 + 1:02d}-15",
                "employer_id": f"firm{number % 40}",
                "true_code": code,
            }
        )
    return pl.DataFrame(rows)


@pytest.fixture
def small_tables():
    """Postings and their long table of skills. Row 7 has no group, and row 6 no skills."""
    postings = pl.DataFrame(
        {
            "id": list("1234567"),
            "group": ["cook"] * 6 + [None],
            "code": ["5120", "5120", "3434", None, None, None, None],
            "sector": ["food", "", "hotel", "hotel", "", "food", "food"],
        }
    )
    lists = [["fry", "wash"], ["fry"], ["fry", "menus"], ["fry", "menus"], ["fry"], [], ["wash"]]
    pairs = [(str(number), skill) for number, skills in enumerate(lists, 1) for skill in skills]
    return postings, pl.DataFrame(pairs, ["id", "skill"], orient="row")
