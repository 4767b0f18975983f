"""The Open Inference Protocol (KServe v2) over HTTP, with its binary tensor extension."""

import base64
import io
import json
import math
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from ...inference.manifest import Manifest
from ..predictor import Prediction
from ..table import Table

HEADER_LENGTH = "Inference-Header-Content-Length"


class _Parameters(BaseModel, extra="forbid"):  # shared memory and classification are not offered
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None


class _Output(BaseModel):
    name: str
    parameters: _Parameters = _Parameters()


class _Input(_Output):
    datatype: str
    shape: list[PositiveInt] = Field(min_length=1, max_length=4)
    data: list[Any] = []


class InferRequest(BaseModel):
    id: str = ""
    parameters: dict[str, Any] = {}
    inputs: list[_Input] = Field(min_length=1, max_length=1)
    outputs: list[_Output] = []


def tensors(manifest: Manifest) -> dict[str, list[dict[str, Any]]]:
    """The model's metadata. A request gives one of the inputs."""
    inputs = [("files", "BYTES", [-1]), ("rgb", "UINT8", [-1, -1, -1, 3])]
    if not manifest.any_size:
        transform = manifest.preprocessing
        inputs.append(("images", "UINT8", [-1, transform.height, transform.width, 3]))
    outputs = [("probabilities", "FP32", [-1, manifest.space.width]), ("confidence", "FP32", [-1])]
    outputs += [(name, "BYTES", [-1]) for name in ("label", "decision", "error", "predictions")]
    return {
        side: [{"name": name, "datatype": kind, "shape": shape} for name, kind, shape in listed]
        for side, listed in (("inputs", inputs), ("outputs", outputs))
    }


def check_request(request: InferRequest, offered: dict[str, list[dict[str, Any]]]) -> None:
    """It raises ValueError, as does `read_input`."""
    given = request.inputs[0]
    if given.datatype == "BYTES" and given.shape[1:] == [1]:  # as Triton's batched models have it
        given.shape = given.shape[:1]
    if not any(
        (one["name"], one["datatype"]) == (given.name, given.datatype)
        and len(one["shape"]) == len(given.shape)
        and all(side in (-1, own) for side, own in zip(one["shape"], given.shape, strict=True))
        for one in offered["inputs"]
    ):
        raise ValueError(f"The input must be one of {json.dumps(offered['inputs'])}.")
    names = [one["name"] for one in offered["outputs"]]
    wanted = [one.name for one in request.outputs]
    if len(set(wanted) & set(names)) < len(wanted):
        raise ValueError(f"The outputs are {', '.join(names)}. Ask for each at most once.")


def read_input(given: _Input, binary: bytes) -> list[Any]:
    """Each photo, as a file's bytes or as uint8 [height, width, 3]. `binary` follows the JSON."""
    if (size := given.parameters.binary_data_size or 0) != len(binary):
        raise ValueError(f"binary_data_size is {size:,}, and {len(binary):,} bytes follow.")
    if given.datatype == "UINT8":
        pixels = np.frombuffer(binary, np.uint8) if binary else np.array(given.data)
        if pixels.size != math.prod(given.shape) or pixels.dtype.kind not in "iu":
            raise ValueError(f"The data must be whole numbers that fill the shape {given.shape}.")
        if pixels.min() < 0 or pixels.max() > 255:
            raise ValueError("UINT8 data must lie from 0 to 255.")
        return list(pixels.astype(np.uint8).reshape(given.shape))
    count = given.shape[0]
    if binary:
        stream = io.BytesIO(binary)  # each file has its length before it, in four bytes
        files = [stream.read(int.from_bytes(stream.read(4), "little")) for _ in range(count)]
        if stream.read(1):
            raise ValueError(f"The data hold more than the shape's {count:,} elements.")
    else:
        try:
            texts = np.array(given.data, object).flat
            files = [base64.b64decode("".join(text.split()), validate=True) for text in texts]
        except (ValueError, AttributeError):
            raise ValueError("In JSON, BYTES data are image files in base64.") from None
    if len(files) != count:
        raise ValueError(f"The data do not fill the shape {given.shape}.")
    return files


def write_outputs(
    request: InferRequest, predictions: list[Prediction], table: Table
) -> tuple[list[dict[str, Any]], bytes]:
    """The outputs asked for, or all, and their binary data. A bad photo has zeros and `error`."""
    values: dict[str, list[Any]] = {
        "probabilities": [
            [*one.class_probabilities.values(), *one.attribute_probabilities.values()]
            or [0] * table.space.width
            for one in predictions
        ],
        "confidence": [one.confidence or 0 for one in predictions],
        "label": [one.label or "" for one in predictions],
        "decision": [one.decision or "" for one in predictions],
        "error": [one.error or "" for one in predictions],
        "predictions": [json.dumps(table.row(one)) for one in predictions],
    }
    outputs, blobs = [], []
    for wanted in request.outputs or [_Output(name=name) for name in values]:
        data, binary = values[wanted.name], wanted.parameters.binary_data
        if isinstance(data[0], str):
            output: dict[str, Any] = {"datatype": "BYTES", "shape": [len(data)]}
            blob = b"".join(len(b).to_bytes(4, "little") + b for b in map(str.encode, data))
        else:
            array = np.array(data, "<f4")
            output = {"datatype": "FP32", "shape": array.shape}
            data, blob = array.ravel().tolist(), array.tobytes()
        if request.parameters.get("binary_data_output") if binary is None else binary:
            output["parameters"] = {"binary_data_size": len(blob)}
            blobs.append(blob)
        else:
            output["data"] = data
        outputs.append({"name": wanted.name} | output)
    return outputs, b"".join(blobs)
