"""`metier embed` and `metier add`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from metier.cli import coder_options, files

if TYPE_CHECKING:
    import polars as pl

# Smaller than a batch of the input, since a row's vector can be a hundred times the size of its text.
_CHUNK_ROW_COUNT = 8192


def embed(
    source: Annotated[
        str | None, typer.Argument(metavar="[INPUT]", help="A table of jobs; without it, the model's nodes.")
    ] = None,
    output: files.Output = None,
    model: coder_options.ModelFile = None,
    nearest: Annotated[
        int | None, typer.Option(metavar="K", help="Give the K nearest occupations, and not the vector.")
    ] = None,
    among: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Find the nearest among this table's jobs instead.")
    ] = None,
    title: coder_options.TitleColumn = None,
    description: coder_options.DescriptionColumn = None,
    context: coder_options.ContextColumn = None,
    encoding: files.Encoding = None,
    separator: files.Separator = None,
    sheet: files.Sheet = None,
    header_row: files.HeaderRow = None,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Export the embeddings of jobs or of a model's nodes, or their nearest neighbours."""
    from metier.coding.coder import Coder
    from metier.coding.embeddings import NeighborSearch, embed_jobs, embed_nodes
    from metier.datasets import ColumnSpec, open_source
    from metier.tables import ReadOptions, add_columns, check_target, write_table
    from metier.training.data import read_jobs

    check_target(output, [source, model, among])
    coder = Coder.load(model)
    column_spec = ColumnSpec(None, title, description, context)
    candidates = None
    if among:
        with open_source(among, column_spec) as rows:
            candidates = embed_jobs(coder, read_jobs(rows), rows.table.first_row)
    search = NeighborSearch(coder, nearest, candidates)
    if source is None:
        nodes = embed_nodes(coder)
        result = add_columns(nodes.names, search.build_columns(nodes.vectors, exclude_self=True))
        files.write_result(result, output, no_escape_formulas)
        return
    with open_source(source, column_spec, ReadOptions(encoding, separator, sheet, header_row)) as rows:
        assert rows.table

        def build_output_columns(chunk: pl.DataFrame) -> pl.DataFrame:
            return search.build_columns(embed_jobs(coder, rows.extract_jobs(chunk)).vectors)

        chunks = (
            batch.slice(start, _CHUNK_ROW_COUNT)
            for batch in files.iter_batches_with_progress(rows.table, "Embedding")
            for start in range(0, batch.height or 1, _CHUNK_ROW_COUNT)
        )
        results = (add_columns(chunk, build_output_columns(chunk)) for chunk in chunks)
        write_result = write_table(
            results, output, escape_formulas=not no_escape_formulas, input_table=rows.table
        )
        files.report_files(rows.table, write_result, build_output_columns(rows.sample.clear()).columns)


def add(
    code: Annotated[str, typer.Argument(help="The new occupation's code.")],
    titles: Annotated[list[str], typer.Argument(metavar="TITLE...", help="Its name, then other titles.")],
    output: files.ModelOutput,
    parent: Annotated[str | None, typer.Option(metavar="CODE", help="The group that it belongs to.")] = None,
    description: Annotated[str | None, typer.Option(metavar="TEXT", help="What its holders do.")] = None,
    model: coder_options.ModelFile = None,
) -> None:
    """Add an occupation to a model from its text, with no training."""
    from metier.coding.extension import add_occupation
    from metier.tables import check_writable

    check_writable(output, [model])
    coder = add_occupation(model, code, titles, parent=parent, description=description)
    coder.save(output)
    files.print_messages(f"Saved {coder.model.name}. Use it with --model {output}.")
