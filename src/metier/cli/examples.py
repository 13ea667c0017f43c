"""`metier examples`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from metier.errors import MetierError, format_items
from metier.storage import PACKAGE_DATA, write_atomically


def examples(
    directory: Annotated[Path, typer.Argument(metavar="[DIRECTORY]", help="The output directory.")] = Path(
        "examples"
    ),
) -> None:
    """Write the small synthetic files that the manual's examples use."""
    if directory.exists() and not directory.is_dir():
        raise MetierError(f"{directory} is a file. Name a directory for the examples.")
    contents = {
        directory / file.name: file.read_bytes() for file in sorted((PACKAGE_DATA / "examples").iterdir())
    }
    existing = [path for path in contents if path.exists() or path.is_symlink()]
    conflicts = [path.name for path in existing if not path.is_file() or path.read_bytes() != contents[path]]
    if conflicts:
        raise MetierError(
            f"{directory} already has other files with these names: {format_items(conflicts)}. "
            "Nothing was written. Name another directory."
        )
    directory.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        if path not in existing:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
    print(f"The example files are in {directory}. Its README.md says what each holds.", file=sys.stderr)
