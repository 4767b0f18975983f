"""The server's routes."""

import asyncio
import json
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import FiniteFloat, TypeAdapter, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message

from ...core.errors import UserError
from ...inference.drift import Window
from ...report.rendering import render
from ...version import __version__
from ..predictor import Prediction, Predictor, Sample
from ..table import Table
from . import protocol
from .batching import Batcher, Limits
from .monitoring import Monitor

# These say nothing of the model, so probes and browsers need no token for them.
PUBLIC = ("/", "/docs", "/openapi.json", "/v2/health/live", "/v2/health/ready")
_SILENT_SECONDS = 30  # or a client that has gone would keep its place in the queue for ever
_Boxes = list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]]
_BOXES = TypeAdapter(list[_Boxes | None])
_ABOUT_BOXES = (
    "JSON: [[x0, y0, x1, y1], ...] in the upright photo's pixels. For several photos, a list of "
    "one such list for each, with null for a whole photo."
)
_FILE = {"type": "string", "format": "binary"}
_FORM = {"files": {"type": "array", "items": _FILE}, "boxes": {"type": "string"}}
_BODIES = {
    "multipart/form-data": {"schema": {"type": "object", "properties": _FORM}},
    "application/octet-stream": {"schema": _FILE},
}


class Service:
    """One model's endpoints. A public method's docstring is its text in the API docs."""

    def __init__(
        self, predictor: Predictor, name: str, limits: Limits, window: Window | None
    ) -> None:
        self._predictor, self._name, self._limits = predictor, name, limits
        self._digest, self._space = predictor.model.digest, predictor.manifest.space
        self._tensors = protocol.tensors(predictor.manifest)
        self._monitor, self._batcher = Monitor(self._digest, window), Batcher(self._run, limits)
        self._in_hand = 0
        self._monitor.queue.set_function(lambda: self._in_hand)

    async def predict(
        self,
        request: Request,
        boxes: Annotated[str | None, Query(description=_ABOUT_BOXES)] = None,
        all_classes: Annotated[bool, Query(description="Add class:NAME probabilities.")] = False,
    ) -> Response:
        """Label photos: uploads named "files", or one as the raw body. It gives "model", the
        digest, and "predictions", with a row of predict's columns for each photo or box."""
        with self._admitted("predict"):
            request = self._bounded(request)
            if request.headers.get("content-type", "").lower().startswith("multipart/"):
                names, files, boxes = await _uploads(request, boxes, self._limits.max_photos)
            else:
                names, files = [None], [await request.body()]
            each = _boxes(boxes, len(files)) if boxes else [None] * len(files)
            self._limits.check_photos(sum(1 if one is None else len(one) for one in each))
            photos = zip(files, each, names, strict=True)
            reads = [partial(self._read, *photo) for photo in photos if photo[1] != []]
            table = Table(self._space, all_classes, bool(boxes))
            rows = list(map(table.row, await self._answers(reads)))
            return JSONResponse({"model": self._digest, "predictions": rows})

    async def infer(self, request: Request) -> Response:
        """Open Inference Protocol: label photos, given as JSON or as binary tensors."""
        with self._admitted("infer"):
            body = await self._bounded(request).body()
            length = int(request.headers.get(protocol.HEADER_LENGTH, len(body)))
            asked = protocol.InferRequest.model_validate_json(body[:length])
            protocol.check_request(asked, self._tensors)
            given = asked.inputs[0]
            self._limits.check_photos(given.shape[0])
            photos = protocol.read_input(given, body[length:])
            read = _as_given if given.name == "images" else self._read
            found = await self._answers([partial(read, photo) for photo in photos])
            outputs, binary = protocol.write_outputs(asked, found, Table(self._space))
            answer = {"model_name": self._name, "model_version": "1", "id": asked.id}
            head = json.dumps(answer | {"parameters": {"model": self._digest}, "outputs": outputs})
            if not binary:
                return Response(head, media_type="application/json")
            headers = {protocol.HEADER_LENGTH: str(len(head))}  # it is ASCII
            return Response(head.encode() + binary, 200, headers, "application/octet-stream")

    async def model_metadata(self) -> dict[str, Any]:
        """Open Inference Protocol: the model's tensors, its digest and its outputs' names."""
        about = {"model": self._digest, "outputs": json.dumps(self._predictor.manifest.outputs)}
        identity = {"name": self._name, "versions": ["1"], "platform": "oarlock"}
        return identity | self._tensors | {"parameters": about}

    async def model_ready(self) -> dict[str, Any]:
        """Open Inference Protocol: 200 for the model that is served."""
        return {"name": self._name, "ready": True}

    def metrics(self) -> Response:
        """For Prometheus: requests, latency, batch sizes, decisions and drift."""
        return Response(self._monitor.text(), media_type="text/plain; version=0.0.4")

    async def check_name(self, name: str, version: str = "1") -> None:
        if (name, version) != (self._name, "1"):
            raise HTTPException(404, f"The only model here is '{self._name}', version 1.")

    @contextmanager
    def _admitted(self, route: str) -> Iterator[None]:
        """Holds a place in the queue, from before the body is read. Bad input is a ValueError."""
        start, status = time.perf_counter(), 500
        self._in_hand += 1
        try:
            if self._in_hand > self._limits.max_queue:
                raise HTTPException(503, "The queue is full (--max-queue).", {"Retry-After": "1"})
            yield
            status = 200
        except HTTPException as error:
            # Starlette's parser gives a 400 for too many files.
            status = error.status_code = 413 if "Too many" in error.detail else error.status_code
            raise
        except (ValueError, ClientDisconnect, UserError) as error:
            status = 500 if isinstance(error, UserError) else 400  # the model's own fault
            raise HTTPException(status, _reason(error)) from None
        finally:
            self._in_hand -= 1
            self._monitor.requests.labels(route, status).inc()
            self._monitor.seconds.labels(route).observe(time.perf_counter() - start)

    def _bounded(self, request: Request) -> Request:
        """The same request, whose body is refused once it is too long or too slow."""
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "Send the body without a Content-Encoding.")
        self._limits.check_bytes(int(request.headers.get("content-length", 0)))
        size = 0

        async def receive() -> Message:
            nonlocal size
            try:
                message = await asyncio.wait_for(request.receive(), _SILENT_SECONDS)
            except asyncio.TimeoutError:
                raise HTTPException(408, "The rest of the body did not come.") from None
            size += len(message.get("body", b""))
            self._limits.check_bytes(size)
            return message

        return Request(request.scope, receive)

    async def _answers(self, reads: list[Any]) -> list[Prediction]:
        found = await self._batcher.predict(reads)
        if found and all(one.error for one in found):
            raise ValueError(f"No photo could be read: {found[0].error}.")
        return found

    def _read(self, photo: Any, boxes: Any = None, name: str | None = None) -> list[Sample]:
        self._limits.check_pixels(photo)
        return self._predictor.read(photo, boxes, name)

    def _run(self, samples: list[Sample]) -> list[Prediction]:
        predictions = self._predictor.run(samples)
        self._monitor.add(predictions)
        return predictions


async def _uploads(
    request: Request, boxes: str | None, most: int
) -> tuple[list[str | None], list[bytes], str | None]:
    """Their names, their bytes, and the form's `boxes` if it has them."""
    names, files = [], []
    async with request.form(max_files=most) as form:
        for key, part in form.multi_items():
            if key == "files" and not isinstance(part, str):
                names.append(part.filename)
                files.append(await part.read())
            elif key == "boxes" and not boxes:
                boxes = part if isinstance(part, str) else (await part.read()).decode("utf-8-sig")
            else:
                raise ValueError(f"Unexpected form field '{key}'. Send -F files=@photo.jpg.")
    if not files:
        raise ValueError("The form has no uploads named files.")
    return names, files, boxes


def _as_given(pixels: Any) -> list[Sample]:
    return [Sample(None, pixels=pixels)]


def _boxes(text: str, photos: int) -> list[Any]:
    for form in [text] if photos > 1 else [f"[{text}]", text]:
        with suppress(ValidationError):
            each = _BOXES.validate_json(form, strict=True)
            if any(0 < max(box) <= 1 for boxes in each for box in boxes or ()):
                raise ValueError("A box is given in fractions of the photo. Give it in pixels.")
            if len(each) == photos:
                return each
    raise ValueError(f"boxes must be {_ABOUT_BOXES}")


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError | RequestValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}."
    return str(error)


def make_app(predictor: Predictor, name: str, limits: Limits, window: Window | None) -> FastAPI:
    service = Service(predictor, name, limits, window)
    logging.getLogger("python_multipart").setLevel(logging.ERROR)  # the client is told instead
    # FastAPI's own docs pages load their scripts from the network.
    app = FastAPI(title="Oarlock", version=__version__, docs_url=None, redoc_url=None)
    app.post("/predict", openapi_extra={"requestBody": {"content": _BODIES}})(service.predict)
    app.get("/metrics")(service.metrics)
    model = APIRouter(dependencies=[Depends(service.check_name)])
    model.post("/infer")(service.infer)
    model.get("")(service.model_metadata)
    model.get("/ready")(service.model_ready)
    for prefix in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        app.include_router(model, prefix=prefix)

    @app.get("/v2/health/live")
    @app.get("/v2/health/ready")
    async def health() -> dict[str, bool]:
        """Open Inference Protocol: 200 once the model has loaded."""
        return {"live": True, "ready": True}

    @app.get("/v2")
    async def server_metadata() -> dict[str, Any]:
        """Open Inference Protocol: the server's version and extensions."""
        return {"name": "oarlock", "version": __version__, "extensions": ["binary_tensor_data"]}

    @app.exception_handler(HTTPException)
    @app.exception_handler(RequestValidationError)
    async def refuse(request: Request, error: Exception) -> Response:
        if not isinstance(error, HTTPException):
            error = HTTPException(400, _reason(error))
        body = {"error": error.detail, "model": predictor.model.digest}
        return JSONResponse(body, error.status_code, error.headers)

    pages = {"/": render("serve"), "/docs": render("serve_docs", api=app.openapi())}
    for path in pages:
        app.add_route(path, lambda request: HTMLResponse(pages[request["path"]]))
    return app
