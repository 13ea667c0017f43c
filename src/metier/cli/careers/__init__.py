"""`metier careers`."""

import typer

from metier.cli.careers import matching, models, suggestions

careers = typer.Typer(no_args_is_help=True, help="Match people to occupations, and suggest career moves.")

careers.command("match")(matching.match_people)
careers.command("moves")(suggestions.suggest_moves)
careers.command("path")(suggestions.find_path)
careers.command("links")(suggestions.suggest_links)
careers.command("train")(models.train_model)
careers.command("evaluate")(models.evaluate_model)
careers.command("graph")(models.export_graph)
