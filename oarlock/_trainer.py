"""The folder trainer/ as the package `oarlock._trainer`, so that its own name stays free.

A wheel holds it under _pipeline/, and a checkout beside this package. Its imports are relative.
"""

from pathlib import Path

_HERE = Path(__file__).resolve().parent
__path__ = [
    str((_HERE / "_pipeline" if (_HERE / "_pipeline").is_dir() else _HERE.parent) / "trainer")
]
