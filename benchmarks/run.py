"""Run the benchmarks one after another, and print their figures.

python benchmarks/run.py --data DIRECTORY [NAME ...]

With no name it runs them all, which takes hours. Each script also runs alone, with options of its own.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

_ON_TEST_ROWS = ("--split", "test")
SCRIPTS = {
    "coding": (),
    "isco": _ON_TEST_ROWS,
    "matcher": _ON_TEST_ROWS,
    "convert": _ON_TEST_ROWS,
    "classifier": _ON_TEST_ROWS,
    "adaptation": _ON_TEST_ROWS,
    "review": _ON_TEST_ROWS,
    "transformers_compared": (*_ON_TEST_ROWS, "--labelled=3200", "--set=epochs=1", "--set=max_tokens=32"),
    "skills": _ON_TEST_ROWS,
    "impute": _ON_TEST_ROWS,
    "align": _ON_TEST_ROWS,
    "careers": _ON_TEST_ROWS,
    "career_matches": _ON_TEST_ROWS,
    "counting": (),
    "serve": (),
    "spark": (),
    "sweep": (),
}
_WITHOUT_DATA = {"serve"}


def run_script(name: str, data: Path) -> bool:
    print(f"\n## {name}\n", flush=True)
    script, start_time = Path(__file__).with_name(f"{name}.py"), time.perf_counter()
    data_options = () if name in _WITHOUT_DATA else ("--data", data)
    process = subprocess.run([sys.executable, script, *data_options, *SCRIPTS[name]])
    print(f"\n{name} took {(time.perf_counter() - start_time) / 60:.1f} minutes.", flush=True)
    return process.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", choices=SCRIPTS, metavar="NAME", help=", ".join(SCRIPTS))
    parser.add_argument("--data", type=Path, required=True, help="laid out as docs/benchmarks.md says")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a directory.")
    if failed := [name for name in options.names or SCRIPTS if not run_script(name, options.data)]:
        raise SystemExit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
