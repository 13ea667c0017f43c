import pytest

from metier import Coder


@pytest.fixture(scope="session")
def built_in_coder():
    return Coder.load()
