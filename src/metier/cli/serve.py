"""`metier serve`."""

from pathlib import Path
from typing import Annotated

import typer

from metier.cli import coder_options, files
from metier.cli.careers.loading import Area, Wages
from metier.errors import import_extra


def serve(
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 selects a free port.")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="A non-loopback address requires a token.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(metavar="TEXT", envvar="METIER_TOKEN", help="The access token that clients must send."),
    ] = None,
    models: Annotated[
        list[Path] | None, typer.Option("--model", metavar="FILE", help="Serve a saved model. Repeatable.")
    ] = None,
    taxonomies: Annotated[
        list[str] | None,
        typer.Option("--taxonomy", metavar="T", help="Load a taxonomy at start-up. Repeatable."),
    ] = None,
    encoder: coder_options.Encoder = None,
    overrides: coder_options.Overrides = None,
    crosswalks: Annotated[
        list[Path] | None, typer.Option("--crosswalk", metavar="FILE", help="Serve a crosswalk. Repeatable.")
    ] = None,
    careers: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A model from metier careers train.")
    ] = None,
    wages: Wages = None,
    area: Area = None,
    data: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="Where to store uploads and decisions.")
    ] = None,
    max_upload: Annotated[int, typer.Option(metavar="MB", min=1, help="The maximum upload size.")] = 2048,
) -> None:
    """Start the HTTP API, and the pages for coding, review and careers."""
    for module in ("fastapi", "filelock", "uvicorn"):
        import_extra(module, extra="web", purpose="metier serve")
    from metier.review.store import ReviewStore
    from metier.storage import get_data_directory
    from metier.web.app import create_app, open_listener, run_server
    from metier.web.registry import ResourceRegistry, build_model_specs
    from metier.web.security import validate_token

    validate_token(host, token)
    listener, url = open_listener(host, port)
    with listener:
        model_specs = build_model_specs(models or (), taxonomies or (), encoder, overrides)
        store = ReviewStore(data or get_data_directory() / "serve")
        registry = ResourceRegistry(
            model_specs,
            crosswalks or (),
            store,
            encoder=encoder,
            careers_path=careers,
            wages_path=wages,
            area=area,
        )
        app = create_app(registry, store, token=token, max_upload_bytes=max_upload * 2**20)
        files.print_messages(f"Metier is at {url}  (Ctrl-C stops it)")
        files.print_messages(f"Uploads and decisions are stored in {store.directory}")
        run_server(app, listener)
