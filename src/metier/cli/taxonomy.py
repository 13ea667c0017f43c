"""`metier taxonomy`: install, list, show and remove."""

import sys
from typing import Annotated

import typer

from metier.cli import files
from metier.errors import MetierError

taxonomy = typer.Typer(no_args_is_help=True, help="Install and browse taxonomies.")

CodeColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="A table's codes, by heading or number.")
]
TitleColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="A table's titles.")]
ParentColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="A table's parent codes or group names.")
]
DescriptionColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="A table's descriptions.")]
ParentTaxonomy = Annotated[
    str | None, typer.Option(metavar="T", help="The taxonomy whose codes a table gives as parents.")
]


@taxonomy.command("install")
def install_taxonomy(
    name: Annotated[
        str,
        typer.Argument(help="onet, esco, esco:de, isco, soc2018, uksoc, noc, noc:fr, cp2021, or your own."),
    ],
    source: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="PATH", help="A directory, zip or file to read instead of downloading."
        ),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace what is installed under this name.")
    ] = False,
    sheet: files.Sheet = None,
    code_column: CodeColumn = None,
    title_column: TitleColumn = None,
    parent_column: ParentColumn = None,
    description_column: DescriptionColumn = None,
    parent_taxonomy: ParentTaxonomy = None,
) -> None:
    """Download a publisher's release, or read one from a path, and store it under a name.

    isco is built in. Installing it gets the ILO's definitions, tasks and coding index.
    """
    from metier import Taxonomy
    from metier.taxonomy.display import format_summary

    installed = Taxonomy.install(
        name,
        source,
        replace=replace,
        progress=sys.stderr.isatty(),
        sheet=sheet,
        code_column=code_column,
        title_column=title_column,
        parent_column=parent_column,
        description_column=description_column,
        parent_taxonomy=parent_taxonomy,
    )
    files.print_messages(f"Installed {format_summary(installed)}")


@taxonomy.command("list")
def list_taxonomies() -> None:
    """List the taxonomies that are ready to use, and those that can be installed."""
    from metier.formatting import TextTable
    from metier.taxonomy.builtin import list_isco_languages, read_isco, read_soc
    from metier.taxonomy.publishers import PUBLISHERS
    from metier.taxonomy.registry import list_installed_names, load_installed

    installed_names = list_installed_names()
    builtin_readers = {"soc": read_soc, "isco": read_isco}
    rows: list[tuple[str, ...]] = []
    for name in dict.fromkeys([*builtin_readers, *installed_names]):
        try:
            tree = load_installed(name) if name in installed_names else builtin_readers[name]()
            rows.append((name, tree.release, tree.language or "", f"{len(tree.occupations):,}"))
        except MetierError as error:
            files.print_messages(str(error))
    print(TextTable(("Name", "Release", "Language", "Occupations"), rows, text_column_count=3))
    print(f"\nBuilt in: soc, isco, and isco:LANGUAGE for {', '.join(list_isco_languages())}.")
    if "isco" in installed_names:
        print("The installed isco has precedence over the built-in one.")
    if installable_names := [name for name in PUBLISHERS if name not in installed_names]:
        print("\nTo install with: metier taxonomy install NAME")
    for name in installable_names:
        note = ": adds the definitions, tasks and coding index" if name == "isco" else ""
        print(f"{name:8} {PUBLISHERS[name].title}{note}")


@taxonomy.command("show")
def show_taxonomy(
    source: Annotated[str, typer.Argument(metavar="T", help="soc, isco, an installed name, or a path.")],
    code: Annotated[str | None, typer.Argument(help="A code or URI to show in full.")] = None,
    search: Annotated[
        str | None, typer.Option(metavar="WORDS", help="List the codes with a title that contains these.")
    ] = None,
    depth: Annotated[int, typer.Option(min=0, help="How many levels of the tree to show; 0 for all.")] = 2,
    sheet: files.Sheet = None,
    code_column: CodeColumn = None,
    title_column: TitleColumn = None,
    parent_column: ParentColumn = None,
    description_column: DescriptionColumn = None,
    parent_taxonomy: ParentTaxonomy = None,
) -> None:
    """Show a taxonomy's tree, one code, or the result of a search."""
    from metier import Taxonomy
    from metier.taxonomy.code_resolver import CodeResolver
    from metier.taxonomy.display import format_summary, iter_node_lines, iter_tree_lines

    if code and search is not None:
        raise MetierError("Give a code or --search, not both. Put several words in quotes.")
    tree = Taxonomy.load(
        source,
        relations=None if code else (),
        sheet=sheet,
        code_column=code_column,
        title_column=title_column,
        parent_column=parent_column,
        description_column=description_column,
        parent_taxonomy=parent_taxonomy,
    )
    if search is not None:
        lines = [
            f"{node_code}  {title}" if match == title else f"{node_code}  {title}  ({match})"
            for node_code, title, match in tree.search(search).iter_rows()
        ] or [f'No title contains "{search}".']
    elif code:
        resolution = CodeResolver.from_taxonomy(tree, allow_combined=True).resolve(code)
        if resolution.code is None:
            raise MetierError(f'In {tree.name}, "{code}" {resolution.cause}. To find a title, use --search.')
        lines = list(iter_node_lines(tree, resolution.code, depth))
    else:
        lines = list(iter_tree_lines(tree, depth=depth))
    print(format_summary(tree), "", *lines, sep="\n")


@taxonomy.command("remove")
def remove_taxonomy(name: Annotated[str, typer.Argument(help="An installed name.")]) -> None:
    """Remove an installed taxonomy. Models that were trained on it keep their own copy."""
    from metier import Taxonomy
    from metier.taxonomy.registry import normalize_taxonomy_name

    Taxonomy.remove(name)
    note = ". The built-in isco remains." if normalize_taxonomy_name(name) == "isco" else ""
    files.print_messages(f"Removed {name}{note}")
