"""The server, on a real loopback socket."""

import asyncio
import base64
import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import httpx
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from tests.support.browser import browser  # noqa: F401
from tests.support.commands import run
from trainer.core.paths import ROOT
from trainer.inference.drift import Window
from trainer.serving import web
from trainer.serving.predictor import Prediction, Predictor, Sample
from trainer.serving.server.app import PUBLIC, make_app
from trainer.serving.server.batching import Batcher, Limits

LIMITS = Limits(8, 2, max_bytes=200_000, max_pixels=10_000, max_photos=40, max_queue=32)
INFER = "/v2/models/oarlock/infer"


@contextmanager
def serving(predictor, token=None, **limits):
    app = make_app(predictor, "oarlock", replace(LIMITS, **limits), Window(predictor.model, 30))
    server = web.web_server(web.Guard(app, token, public=PUBLIC))
    with web.listen(0) as listener:
        address = web.address(listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(
                base_url=address, trust_env=False, verify=False, timeout=60
            ) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def predictor(_evaluated):
    return Predictor(_evaluated / "artifacts/release", device="cpu")


@pytest.fixture(scope="module")
def client(predictor):
    with serving(predictor) as client:
        yield client


@pytest.fixture(scope="module")
def scored(_evaluated):
    """The test split's files, and the probabilities that evaluate stored for them."""
    table = pq.read_table(_evaluated / "artifacts/eval/test.parquet").to_pydict()
    return [_evaluated / "photos" / name for name in table["image"]], np.array(
        table["probabilities"]
    )


def uploads(files):
    return [("files", (file.name, file.read_bytes())) for file in files]


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def rows(response):
    assert response.status_code == 200, response.text
    return response.json()["predictions"]


def begun(port, length):
    """A request whose body is yet to be sent, once the server has it in hand."""
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
    connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
    return connection, connection.recv(1000)


def test_uploads_get_the_rows_of_predict(client, predictor, scored, tmp_path):
    files, out = scored[0], tmp_path / "rows.jsonl"
    run(
        "predict", str(predictor.model.folder), *map(str, files), "--all-classes", "--out", str(out)
    )
    response = client.post("/predict?all_classes=true", files=uploads(files))
    assert response.json()["model"] == predictor.model.digest
    for file, got, line in zip(files, rows(response), out.read_text().splitlines(), strict=True):
        wanted = json.loads(line) | {"image": file.name}
        assert got.pop("attributes") == wanted.pop("attributes")
        assert got == pytest.approx(wanted, abs=1e-5)


def test_concurrent_raw_bodies_each_get_their_own_answer(client, predictor, scored):
    def ask(file):
        return rows(client.post("/predict?all_classes=1", content=file.read_bytes()))[0]

    with ThreadPoolExecutor(10) as pool:
        got = [[row[f"class:{c}"] for c in predictor.classes] for row in pool.map(ask, scored[0])]
    np.testing.assert_allclose(got, scored[1][:, : len(predictor.classes)], atol=1e-5)


def test_one_bad_photo_fails_alone(client, scored):
    good = uploads(scored[0][:1])
    bad, kept = rows(client.post("/predict", files=[("files", ("bad.png", b"text")), *good]))
    assert "not a JPEG" in bad["error"] and bad["label"] is None
    assert kept == rows(client.post("/predict", files=good))[0]


def test_a_box_is_answered_like_its_crop(client, scored):
    pixels = np.hstack([np.asarray(Image.open(file).convert("RGB")) for file in scored[0][:2]])
    height, half = pixels.shape[0], pixels.shape[1] // 2
    boxes = [[half, 0, 2 * half, height], [900, 900, 950, 950]]
    crop, outside = rows(client.post("/predict", params={"boxes": str(boxes)}, content=png(pixels)))
    whole = rows(client.post("/predict", content=scored[0][1].read_bytes()))[0]
    assert crop["confidence"] == pytest.approx(whole["confidence"], abs=1e-5)
    assert [crop[key] for key in ("x0", "y0", "x1", "y1")] == boxes[0] and outside["error"]
    form = {"boxes": json.dumps([[], None, boxes[:1]])}
    found = rows(
        client.post("/predict", data=form, files=[("files", (n, png(pixels))) for n in "abc"])
    )
    assert [(row["image"], row["x0"]) for row in found] == [("b", None), ("c", half)]


def test_a_path_is_never_opened(client, scored):
    path = str(scored[0][0])
    tensor = {"name": "files", "datatype": "BYTES", "shape": [1], "data": [path]}
    responses = [
        client.post("/predict", content=path),
        client.post("/predict", files=[("files", (None, path))]),
        client.post("/predict", files=[("files", (path, b""))]),
        client.post(INFER, json={"inputs": [tensor]}),
    ]
    assert [one.status_code for one in responses] == [400] * 4


SMALL = png(np.zeros((8, 8, 3), np.uint8))


def tensor(**changes):
    given = {"name": "rgb", "datatype": "UINT8", "shape": [1, 1, 1, 3], "data": [1, 2, 3]}
    return {"url": INFER, "json": {"inputs": [given | changes]}}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({"content": bytes(200_001)}, 413, "--max-bytes"),
        ({"content": [bytes(100_000)] * 3}, 413, "--max-bytes"),  # with no declared length
        ({"content": png(np.zeros((101, 100, 3), np.uint8))}, 413, "--max-pixels"),
        ({"content": b"P5 20000 20000 255 "}, 413, "--max-pixels"),
        ({"files": [("files", ("a", SMALL))] * 41}, 413, "Too many files"),
        ({"content": SMALL, "params": {"boxes": str([[0, 0, 4, 4]] * 41)}}, 413, "--max-photos"),
        ({"content": SMALL, "params": {"boxes": "[[0, 0, 4]]"}}, 400, "boxes must be"),
        ({"content": SMALL, "params": {"boxes": "[[0.1, 0.1, 0.9, 0.9]]"}}, 400, "fractions"),
        ({"content": SMALL, "params": {"all_classes": "perhaps"}}, 400, "all_classes"),
        ({"files": {"file": SMALL}}, 400, "field 'file'"),
        ({"content": b""}, 400, "empty"),
        ({"url": INFER, "content": b"{"}, 400, "Invalid JSON"),
        (tensor(data=[0.1, 0.2, 0.3]), 400, "whole numbers"),
        (tensor(data=[1, 2, 256]), 400, "0 to 255"),
        (tensor(data=[1, 2]), 400, "fill the shape"),
        (tensor(shape=[1, 3, 1, 1]), 400, "must be one of"),
        (tensor(shape=[10**9, 1, 1, 3]), 413, "--max-photos"),
        ({"url": "/v2/models/other/infer"}, 404, "'oarlock'"),
    ],
)
def test_a_refusal_names_its_cause(client, predictor, request_, status, words):
    response = client.post(**{"url": "/predict"} | request_)
    assert response.status_code == status and words in response.json()["error"]
    assert response.json()["model"] == predictor.model.digest


def test_a_full_queue_refuses_until_a_place_is_free(predictor):
    with serving(predictor, max_queue=1) as client:
        connection, _ = begun(client.base_url.port, len(SMALL))
        with connection:
            assert client.post("/predict", content=SMALL).status_code == 503
            assert client.get("/v2/health/ready").status_code == 200
            connection.sendall(SMALL)
            assert b" 200 " in connection.recv(1000)
        assert client.post("/predict", content=SMALL).status_code == 200


def test_waiting_photos_share_batches_and_a_failed_batch_stops_no_other():
    sizes, queued = [], threading.Event()

    def model(samples):
        queued.wait(60)
        sizes.append(len(samples))
        if len(sizes) == 1:
            raise RuntimeError("the first batch")
        return [Prediction(image=one.image) for one in samples]

    async def requests():
        batcher = Batcher(model, LIMITS)
        first = asyncio.create_task(batcher.predict([lambda: [Sample("first")]]))
        while not batcher._draining or batcher._waiting:
            await asyncio.sleep(0.001)
        reads = [[lambda n=n: [Sample(str(n))]] for n in range(10)]
        later = [asyncio.create_task(batcher.predict(read)) for read in reads]
        while len(batcher._waiting) < 10:
            await asyncio.sleep(0.001)
        queued.set()
        return await asyncio.gather(first, *later, return_exceptions=True)

    failed, *answered = asyncio.run(requests())
    assert sizes == [1, 8, 2] and isinstance(failed, RuntimeError)
    assert [one.image for (one,) in answered] == list("0123456789")


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", ["files", "rgb", "images"])
def test_tritons_client_gets_evaluates_probabilities(client, predictor, scored, name, binary):
    import tritonclient.http as triton

    files = scored[0][:3]
    encode = bytes if binary else base64.b64encode
    data = {
        "files": np.array([encode(file.read_bytes()) for file in files], object),
        "rgb": np.stack([Image.open(file).convert("RGB") for file in files]),
        "images": np.stack([predictor.model.preprocess(file) for file in files]),
    }[name]
    with triton.InferenceServerClient(f"127.0.0.1:{client.base_url.port}") as remote:
        assert remote.is_server_live() and remote.is_server_ready()
        assert remote.is_model_ready("oarlock", "1") and not remote.is_model_ready("other")
        assert remote.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        kinds = {
            one["name"]: one["datatype"] for one in remote.get_model_metadata("oarlock")["inputs"]
        }
        given = triton.InferInput(name, data.shape, kinds[name]).set_data_from_numpy(data, binary)
        mixed = [triton.InferRequestedOutput(n, n == "label") for n in ("probabilities", "label")]
        result = remote.infer("oarlock", [given], outputs=None if binary else mixed, request_id="7")
    np.testing.assert_allclose(result.as_numpy("probabilities"), scored[1][:3], atol=1e-5)
    best = scored[1][:3, : len(predictor.classes)].argmax(axis=1)
    assert [one.decode() for one in result.as_numpy("label")] == [
        predictor.classes[i] for i in best
    ]
    assert result.get_response()["id"] == "7"
    assert result.get_response()["parameters"]["model"] == predictor.model.digest


def test_metrics_count_requests_and_follow_drift_over_the_window(predictor, scored):
    def scrape():
        families = text_string_to_metric_families(client.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    noise = np.random.default_rng(0).integers(0, 256, (30, 16, 16, 3), np.uint8)
    with serving(predictor) as client:
        assert ("oarlock_drift_detected",) not in scrape()
        answers = rows(client.post("/predict", files=uploads(scored[0])))
        client.post("/predict", content=bytes(200_001))
        usual = scrape()
        client.post("/predict", files=[("files", ("a", png(one))) for one in noise])
        drifted = scrape()
    assert [usual["oarlock_requests_total", "predict", code] for code in ("200", "413")] == [1, 1]
    assert (usual["oarlock_batch_size_count",], usual["oarlock_batch_size_sum",]) == (4, 30)
    accepted = sum(row["decision"] == "accept" for row in answers)
    assert usual["oarlock_decisions_total", "class", "accept"] == accepted
    assert (usual["oarlock_drift_detected",], drifted["oarlock_drift_detected",]) == (0, 1)
    assert drifted["oarlock_drift_photos",] == 30


def test_the_token_host_and_origin_are_checked(predictor):
    right = {"Authorization": "Bearer secret"}
    with serving(predictor, "secret") as client:

        def status(path="/predict", **headers):
            return client.post(path, content=SMALL, headers=headers).status_code

        assert [status(), status(Authorization="Bearer other"), status(INFER)] == [401] * 3
        assert [status(**right), status("/predict?token=secret")] == [200] * 2
        assert status(**right, Origin=f"http://127.0.0.1:{client.base_url.port}") == 200
        assert [status(**right, Host="other.test"), status(**right, Origin="null")] == [403] * 2
        assert client.get("/metrics").status_code == 401
        assert {client.get(path).status_code for path in PUBLIC} == {200}


@pytest.mark.parametrize("options", [["--host", "0.0.0.0"], ["--host", ""], ["--token", " "]])
def test_an_open_address_or_an_empty_token_is_refused_before_anything_loads(options, monkeypatch):
    monkeypatch.delenv("OARLOCK_TOKEN", raising=False)
    assert "--no-token" in run("serve", "no-such-model", *options, ok=False)


@pytest.mark.slow
def test_the_pages_work_with_nothing_from_elsewhere(browser, predictor, scored):  # noqa: F811
    with serving(predictor, "secret") as client, browser.new_page() as page:
        asked, address = [], str(client.base_url)
        page.on("request", lambda one: asked.append(one.url.removeprefix("blob:")))
        page.goto(address)
        page.set_input_files("#files", scored[0][0])
        page.fill("#token", "secret")
        page.press("#token", "Enter")
        assert page.inner_text(".said >> nth=0") == predictor.predict(scored[0][0]).label
        page.click("text=API docs")
        assert "digest" in page.inner_text("section:has-text('POST /predict')")
    assert all(url.startswith(address) for url in asked)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_finishes_the_request_in_hand(predictor):
    program = "from trainer.commands.main import main; main()"
    command = [sys.executable, "-c", program, "serve", str(predictor.model.folder), "--port", "0"]
    environment = {key: value for key, value in os.environ.items() if key != "OARLOCK_TOKEN"}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE) as server:
        try:
            port = httpx.URL(server.stdout.readline().split()[-1].decode()).port
            connection, _ = begun(port, len(SMALL))
            with connection:
                server.send_signal(signal.SIGTERM)
                time.sleep(0.5)
                connection.sendall(SMALL)
                assert b" 200 " in connection.recv(1000)
            assert server.wait(60) == 0
        finally:
            server.kill()
