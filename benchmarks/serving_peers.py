"""Two usual ways to serve an export, with Oarlock's decoding and rows, so only serving differs.

python -m benchmarks.serving_peers fastapi|litserve EXPORT PORT
"""

import sys
from typing import Any

from trainer.serving.predictor import Predictor
from trainer.serving.table import Table


def plain_fastapi(export: str, port: int) -> None:
    import uvicorn
    from fastapi import FastAPI, UploadFile

    app, predictor = FastAPI(), Predictor(export)
    table = Table(predictor.manifest.space)

    @app.post("/predict")
    def predict(files: UploadFile) -> dict[str, Any]:
        return table.row(predictor.predict(files.file.read()))

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


if sys.argv[1] == "litserve":  # its workers import this module, and must find the class
    import litserve
    from fastapi import Request

    class Batched(litserve.LitAPI):
        def setup(self, device: str) -> None:
            self.predictor = Predictor(sys.argv[2])
            self.table = Table(self.predictor.manifest.space)

        # LitServe gives FastAPI this annotation. With Request, it passes the parsed form.
        def decode_request(self, request: Request) -> Any:
            return self.predictor.read(request["files"].file.read())[0]

        def predict(self, samples: Any) -> Any:
            return self.predictor.run(samples)

        def encode_response(self, prediction: Any) -> dict[str, Any]:
            return self.table.row(prediction)


if __name__ == "__main__":
    if sys.argv[1] == "litserve":
        server = litserve.LitServer(
            Batched(max_batch_size=16, batch_timeout=0.002), accelerator="cpu"
        )
        server.run("127.0.0.1", int(sys.argv[3]), log_level="warning", generate_client_file=False)
    else:
        plain_fastapi(sys.argv[2], int(sys.argv[3]))
