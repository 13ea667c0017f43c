"""The registry of commands. Their modules import heavy libraries only when they run."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from metier.cli.flags import register_flags

# The module of each command, which has a function or a `typer.Typer` of the same name. Help keeps this order.
_MODULES = {
    "code": "code",
    "explain": "code",
    "train": "train",
    "add": "embed",
    "embed": "embed",
    "evaluate": "evaluate",
    "calibrate": "evaluate",
    "tabulate": "tabulate",
    "convert": "convert",
    "skills": "skills",
    "impute": "impute",
    "align": "align",
    "serve": "serve",
    "examples": "examples",
    "careers": "careers",
    "taxonomy": "taxonomy",
}


class _RootGroup(TyperGroup):
    """Imports a command and builds its parser on first use, which keeps start-up short."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        # For an unknown name, Typer suggests the most similar of `self.commands`.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            if name not in self.commands:
                self.add_command(_build_command(name))
        return self.commands.get(cmd_name)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        """Find the command as Typer does, and register its flags for error messages."""
        name, command, arguments = super().resolve_command(ctx, args)
        subcommand = (
            command.commands.get(arguments[0]) if isinstance(command, TyperGroup) and arguments else command
        )
        register_flags(subcommand.params if subcommand else ())
        return name, command, arguments


def _build_command(name: str) -> Any:
    target = getattr(import_module(f"metier.cli.{_MODULES[name]}"), name)
    parent = typer.Typer(pretty_exceptions_enable=False, rich_markup_mode=None)
    if isinstance(target, typer.Typer):
        parent.add_typer(target, name=name)
    else:
        parent.command(name)(target)
    return typer.main.get_group(parent).commands[name]


app = typer.Typer(
    name="metier",
    cls=_RootGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"metier {version('metier')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Turn job text into occupation codes, and work with the taxonomies behind them."""
