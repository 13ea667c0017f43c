"""Showing a `parameter_name` in an error or notice as the flag of the running command."""

import re
from collections.abc import Iterable
from typing import Any

_PARAMETER_NAME = re.compile(r"`(\w+)`")
_flags_by_name: dict[str, str] = {}


def register_flags(parameters: Iterable[Any]) -> None:
    """Record the long flags of the running command's Typer `parameters`.

    A flag is found by its own spelling (`min_confidence` for --min-confidence), or else by the name of the
    command function's parameter.
    """
    pairs = [(option.name, flag) for option in parameters for flag in option.opts if flag.startswith("--")]
    _flags_by_name.clear()
    _flags_by_name.update(reversed(pairs))
    _flags_by_name.update((flag.removeprefix("--").replace("-", "_"), flag) for _, flag in pairs)


def substitute_flags(message: str) -> str:
    """Return `message` with each backticked name that the command has as an option replaced by its flag."""
    return _PARAMETER_NAME.sub(lambda match: _flags_by_name.get(match[1], match[0]), message)
