"""Download the published weights that tests/models compares with the peers' recorded features.

Those tests are skipped for weights that are not in the hub's cache. No test downloads anything.
"""

import json

from benchmarks.parity import REFERENCES
from trainer.core.errors import UserError
from trainer.models.hub import fetch


def main() -> None:
    references = [json.loads(file.read_bytes()) for file in REFERENCES.glob("*.json")]
    for name in sorted({about["model"] for about in references if "shapes" not in about}):
        try:
            print(f"{name} is at {fetch(name, None).name}")
        except UserError as error:  # a mirror may lack one, which is no fault of the code
            print(f"The tests of {name} will be skipped. {str(error).splitlines()[0]}")


if __name__ == "__main__":
    main()
