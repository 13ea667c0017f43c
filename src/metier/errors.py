"""`MetierError`, and helpers for its messages."""

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType


class MetierError(ValueError):
    """Invalid input or an invalid setting. The message gives the cause and the remedy.

    Write a parameter in backticks. The command shows it as a flag, if it has that option.
    """


def format_items(items: Iterable[object], limit: int = 8) -> str:
    """Return the first `limit` of `items`, joined by commas, and the number of the others."""
    texts = [str(item) for item in items]
    listing = ", ".join(texts[:limit])
    return f"{listing} and {len(texts) - limit:,} more" if len(texts) > limit else listing


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency.

    Args:
        module: The module's name.
        extra: The extra of Metier that installs it.
        purpose: The subject of the error message, such as "Training".

    Raises:
        MetierError: If the module is not installed.
    """
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MetierError(
            f'{purpose} needs the "{extra}" extra. In the Metier directory, run: pip install ".[{extra}]"'
        ) from error
