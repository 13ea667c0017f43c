"""`metier impute`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from metier.cli import files
from metier.cli.flags import substitute_flags
from metier.errors import MetierError


def _create_column_option(help_text: str) -> Any:
    return typer.Option(metavar="COL", help=help_text)


def impute(
    postings: Annotated[
        str,
        typer.Argument(metavar="POSTINGS", help="A table of postings, some with codes; - for stdin."),
    ],
    skills: Annotated[
        str | None,
        typer.Argument(
            metavar="[SKILLS]", help="A row for each id and skill, unless the postings have lists or text."
        ),
    ] = None,
    output: files.Output = None,
    id: Annotated[str | None, _create_column_option("The postings' ids.")] = None,
    group: Annotated[
        str | None, _create_column_option("The known group, which limits the candidate codes.")
    ] = None,
    label: Annotated[
        str | None, _create_column_option("The codes, empty where they are to be filled in.")
    ] = None,
    sector: Annotated[str | None, _create_column_option("The employer's sector.")] = None,
    skill: Annotated[str | None, _create_column_option("The skills, in either table.")] = None,
    skills_id: Annotated[
        str | None, _create_column_option("The ids in the skills table, if named otherwise.")
    ] = None,
    skill_separator: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The delimiter of skills in one cell.  [default: |]")
    ] = None,
    taxonomy: Annotated[
        str | None, typer.Option(metavar="T", help="Whose skills to extract from text.  [default: soc]")
    ] = None,
    missing: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="Also stands for no group or code. Can repeat.")
    ] = None,
    k: Annotated[int, typer.Option("--k", "-k", metavar="N", help="How many neighbours vote.")] = 7,
    sector_boost: Annotated[
        float, typer.Option(metavar="X", help="Multiplies the vote of a neighbour in the same sector.")
    ] = 3.0,
    max_train: Annotated[
        str, typer.Option(metavar="N|all", help="The maximum labelled rows searched in a group.")
    ] = "50000",
    rescue: Annotated[
        bool, typer.Option("--rescue", "--rescue-no-match", help="Code rows without a group from all groups.")
    ] = False,
    rescue_k: Annotated[int, typer.Option(metavar="N", help="How many neighbours vote in a rescue.")] = 10,
    rescue_max_train: Annotated[
        str, typer.Option(metavar="N|all", help="The maximum labelled rows searched in a rescue.")
    ] = "200000",
    blend: Annotated[
        bool, typer.Option("--blend", help="Blend the vote with a model of skills and text. More accurate.")
    ] = False,
    title: Annotated[str | None, _create_column_option("Job titles, for skills and --blend.")] = None,
    description: Annotated[str | None, _create_column_option("Descriptions, likewise.")] = None,
    employer: Annotated[
        str | None, _create_column_option("Hold out whole employers to calibrate and validate.")
    ] = None,
    no_calibrate: Annotated[bool, typer.Option("--no-calibrate", help="Leave out probability.")] = False,
    validate: Annotated[
        bool, typer.Option("--validate", help="Report the accuracy on held-out labelled rows instead.")
    ] = False,
    holdout: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The share that --validate holds out.  [default: 0.2]"),
    ] = None,
    keep_twins: Annotated[
        bool, typer.Option("--keep-twins", help="Keep rows with equal skills on one side of the holdout.")
    ] = False,
    date: Annotated[str | None, _create_column_option("Dates, to validate month by month.")] = None,
    months: Annotated[
        int | None, typer.Option(metavar="N", help="How many of the last months to validate.  [default: 6]")
    ] = None,
    sweep_k: Annotated[str | None, typer.Option(metavar="N,N", help="The values of k to compare.")] = None,
    sweep_boost: Annotated[str | None, typer.Option(metavar="X,X", help="The boosts to compare.")] = None,
    as_json: files.AsJson = False,
    export_crosswalk: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write each group's codes, for metier convert.")
    ] = None,
    suggest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write likely codes for groups without labels.")
    ] = None,
    top: Annotated[int, typer.Option("--suggest-top", metavar="K", help="How many codes to suggest.")] = 3,
    level: Annotated[
        int | None, typer.Option("--suggest-level", metavar="N", help="Suggest codes of this level.")
    ] = None,
    memory_budget: Annotated[
        int, typer.Option(metavar="MB", help="For the search's working arrays. Never changes results.")
    ] = 256,
    threads: Annotated[int | None, typer.Option(metavar="N", help="For the search.  [default: all]")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For holdouts and the blend.")] = 0,
    encoding: files.Encoding = None,
    separator: files.Separator = None,
    sheet: files.Sheet = None,
    header_row: files.HeaderRow = None,
    no_escape_formulas: files.NoEscapeFormulas = False,
) -> None:
    """Fill in missing occupation codes from the labelled postings with the most similar skills."""
    from metier.imputation.columns import PostingColumns
    from metier.imputation.config import ImputationConfig, ValidationConfig
    from metier.imputation.crosswalks import build_empirical_crosswalk, predict_group_codes
    from metier.imputation.pipeline import impute_postings
    from metier.imputation.reader import read_postings
    from metier.imputation.validation import validate_postings
    from metier.progress import show_progress
    from metier.tables import ReadOptions

    _check_paths([postings, *filter(None, [skills, taxonomy])], [output, export_crosswalk, suggest])
    validation_options: dict[str, Any] = {
        "holdout": holdout,
        "keep_twins": keep_twins or None,
        "months": months,
        "sweep_k": _parse_numbers("--sweep-k", sweep_k),
        "sweep_boost": _parse_numbers("--sweep-boost", sweep_boost),
    }
    if not validate:
        _reject_validation_options(validation_options | {"date": date or None, "json": as_json or None})
    elif output:
        raise MetierError("--validate prints its report and fills nothing in. Leave out -o.")
    validation = ValidationConfig(
        **{name: value for name, value in validation_options.items() if value is not None}
    )
    config = ImputationConfig(
        k=k,
        sector_boost=sector_boost,
        max_train=_parse_limit("--max-train", max_train),
        rescue_no_match=rescue,
        rescue_k=rescue_k,
        rescue_max_train=_parse_limit("--rescue-max-train", rescue_max_train),
        blend=blend,
        calibrate=not no_calibrate,
        memory_budget=memory_budget,
        threads=threads,
        seed=seed,
    )
    spec = PostingColumns(
        id=id,
        group=group,
        label=label,
        sector=sector,
        skill=skill,
        skills_id=skills_id,
        skill_separator=skill_separator,
        title=title,
        description=description,
        employer=employer,
        date=date,
        missing=missing or (),
        taxonomy=taxonomy,
    )
    options = ReadOptions(encoding, separator, sheet, header_row)
    with show_progress(delay_seconds=2) as progress:
        encoded = read_postings(postings, skills, spec, with_text=blend, options=options, progress=progress)
    # Every table is computed before any is written, so that an error leaves no output.
    outputs: list[tuple[Any, Path | None]] = []
    messages = []
    if export_crosswalk:
        outputs.append((build_empirical_crosswalk(encoded), export_crosswalk))
    if suggest:
        outputs.append((predict_group_codes(encoded, top=top, level=level), suggest))
    if validate:
        report = validate_postings(encoded, config, validation)
        files.print_metrics(replace(report, notes=list(map(substitute_flags, report.notes))), as_json)
    else:
        result = impute_postings(encoded, config)
        outputs.append((result.table, output))
        messages = [*result.warnings, *result.summary]
    for table, path in outputs:
        files.write_result(table, path, no_escape_formulas)
    files.print_messages(*messages)


def _check_paths(inputs: list[str], outputs: list[Path | None]) -> None:
    from metier.tables import check_target

    if inputs == ["-", "-"]:
        raise MetierError("Only one table can come from standard input.")
    for path in outputs:
        check_target(path, inputs)
    resolved_paths = [path.expanduser().resolve() for path in outputs if path]
    if len(set(resolved_paths)) < len(resolved_paths):
        raise MetierError("-o, --export-crosswalk and --suggest each need a file of their own.")


def _reject_validation_options(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value is not None:
            raise MetierError(f"--{name.replace('_', '-')} requires --validate.")


def _parse_limit(flag: str, text: str) -> int | None:
    if text.strip().lower() in ("all", "none", "inf"):
        return None
    try:
        return int(text)
    except ValueError as error:
        raise MetierError(f'{flag} must be an integer or "all", got "{text}".') from error


def _parse_numbers(flag: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(item) for item in text.split(",")]
    except ValueError as error:
        raise MetierError(f'{flag} must be comma-separated numbers, got "{text}".') from error
