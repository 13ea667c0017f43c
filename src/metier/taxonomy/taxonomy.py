"""The public taxonomy type."""

from collections.abc import Collection
from pathlib import Path

from metier.taxonomy.tree import Node, TaxonomyTree

__all__ = ["Node", "Taxonomy"]


class Taxonomy(TaxonomyTree):
    """A tree of occupations, with their titles, descriptions and typed relations.

    `TaxonomyTree` defines the attributes and lookups. The loader is imported on use, so that coding with
    a saved model does not import the readers.
    """

    @classmethod
    def load(
        cls,
        source: str | Path | Taxonomy,
        *,
        relations: Collection[str] | None = None,
        sheet: str | int | None = None,
        code_column: str | None = None,
        title_column: str | None = None,
        parent_column: str | None = None,
        description_column: str | None = None,
        parent_taxonomy: str | Path | None = None,
    ) -> Taxonomy:
        """Load a taxonomy.

        Args:
            source: `soc`, `isco`, `isco:LANGUAGE`, an installed name, the path of a publisher's release or
                of a table, or two of these joined by "+". A `Taxonomy` is returned unchanged.
            relations: The kinds of relation to read. None reads all, which is slower.
            sheet: The sheet of a workbook, by name or one-based number. This and the following parameters
                apply to a table, and are inferred if None.
            code_column: The column of codes, by heading or one-based number.
            title_column: The column of titles.
            parent_column: The column of parents' codes, or of groups' names.
            description_column: The column of descriptions.
            parent_taxonomy: The name or path of the taxonomy that has the parents that the table omits.

        Raises:
            MetierError: `source` is unknown, or its files are invalid.
        """
        if isinstance(source, Taxonomy):
            return source
        from metier.taxonomy.loading import load_tree
        from metier.taxonomy.readers.cells import TableOptions

        options = TableOptions(
            sheet, code_column, title_column, parent_column, description_column, parent_taxonomy
        )
        return cls.from_tree(load_tree(source, relations, options))

    @staticmethod
    def install(
        name: str,
        source: str | Path | None = None,
        *,
        replace: bool = False,
        progress: bool = False,
        sheet: str | int | None = None,
        code_column: str | None = None,
        title_column: str | None = None,
        parent_column: str | None = None,
        description_column: str | None = None,
        parent_taxonomy: str | Path | None = None,
    ) -> Taxonomy:
        """Store a taxonomy in the data directory, and return it.

        The parameters from `sheet` on are those of `load`.

        Args:
            name: A publisher's name, such as `onet` or `esco:de`, or any name if `source` is given.
            source: The path of a release or table. None downloads the publisher's release.
            replace: Whether to overwrite a different taxonomy that is installed as `name`.
            progress: Whether to show the download's progress on standard error.
        """
        from metier.taxonomy.loading import install_tree
        from metier.taxonomy.readers.cells import TableOptions

        options = TableOptions(
            sheet, code_column, title_column, parent_column, description_column, parent_taxonomy
        )
        return Taxonomy.from_tree(
            install_tree(name, source, replace=replace, progress=progress, options=options)
        )

    @staticmethod
    def installed() -> list[str]:
        """Return the sorted names of the installed taxonomies, which exclude the built-in ones."""
        from metier.taxonomy.registry import list_installed_names

        return list_installed_names()

    @staticmethod
    def remove(name: str) -> None:
        """Delete the installed taxonomy `name`."""
        from metier.taxonomy.registry import remove_installed

        remove_installed(name)
