import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


SLOWEST_FILES = ("test_spark.py", "test_manual.py", "test_fine_tuning.py")


def pytest_collection_modifyitems(items):
    """Run the slowest files first, so that no worker is idle at the end."""
    items.sort(key=lambda item: item.path.name not in SLOWEST_FILES)


@pytest.fixture(scope="session", autouse=True)
def _isolate_home(tmp_path_factory):
    os.environ["METIER_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def data_directory():
    """The directory of publishers' releases and benchmarks, which is not part of the project."""
    directory = Path(os.environ.get("METIER_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not directory.is_dir():
        pytest.skip("needs the publishers' files: set METIER_TEST_DATA to their directory")
    return directory


@pytest.fixture(scope="session")
def run_metier():
    """Run the command as a user would."""

    def run(*arguments, stdin=None):
        command = [sys.executable, "-m", "metier", *map(str, arguments)]
        return subprocess.run(command, input=stdin or "", capture_output=True, encoding="utf-8", check=False)

    return run
