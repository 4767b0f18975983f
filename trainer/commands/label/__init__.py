"""`oarlock label`: the command, and the web app behind its page."""

import getpass
import os
import re
import secrets
import subprocess
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import cv2
from fastapi import FastAPI, HTTPException
from fastapi.responses import HTMLResponse, Response

from ...core.errors import UserError, explain
from ...ingest.curation import next_step
from ...report.rendering import render
from ...serving.web import Guard, address, listen, run
from ..params_check import checked_params
from ..project.repository import require_project
from .pool import open_pool
from .session import Answer, Session


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one.")
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
@click.option("--name", help="The labeller, who has a file of their own. By default git's user.")
@click.option("--pretrained", metavar="NAME", help="A Hugging Face id, or a path in data/weights.")
@click.option("--size", type=click.IntRange(14, 1024), help="The backbone's input side, in pixels.")
def label(
    port: int, no_browser: bool, name: str | None, pretrained: str | None, size: int | None
) -> None:
    """Label photos and check suspected labels, on a page that only this machine can open.

    Each decision is written to curation/labels/ at once.
    """
    project = require_project()
    os.chdir(project)
    params, listener, token = checked_params(), listen(port), secrets.token_urlsafe(16)
    session = Session(open_pool(params, pretrained, size), params.data, _labeller(name))
    page = f"{address(listener)}?token={token}"
    print(f"Open {page}\nDecisions go to {session.journal.file}. Ctrl-C stops.", flush=True)
    if not no_browser:
        webbrowser.open(page)
    run(Guard(labelling_app(session), token), listener)
    print(next_step(Path()))


def _labeller(name: str | None) -> str:
    """As a file name, the same on every system."""
    with suppress(OSError):
        git = ["git", "config", "user.name"]
        name = name or subprocess.run(git, capture_output=True, encoding="utf-8").stdout.strip()
    return "-".join(re.findall(r"\w+", (name or getpass.getuser()).lower()))[:60] or "labels"


def labelling_app(session: Session) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)

    @app.get("/")
    def page() -> Response:
        html = render("label", labeller=session.journal.labeller)
        return HTMLResponse(html, headers={"X-Frame-Options": "DENY"})

    @app.get("/photos/{row}")
    def photo(row: int) -> Response:
        """By number, from the packed pixels: no request can name a file."""
        if not 0 <= row < len(session.pool.clusters) or session.pool.clusters[row] < 0:
            raise HTTPException(404, "There is no such photo.")
        pixels = cv2.cvtColor(session.pool.image(row), cv2.COLOR_RGB2BGR)
        return Response(cv2.imencode(".png", pixels)[1].tobytes(), media_type="image/png")

    @app.post("/answer")
    def answer(given: Answer) -> dict[str, Any]:
        try:
            return session.respond(given)
        except (UserError, OSError) as error:
            raise HTTPException(409, explain(error) or str(error)) from None

    return app
