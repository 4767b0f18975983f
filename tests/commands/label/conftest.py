import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from starlette.testclient import TestClient

from tests.support.browser import browser
from tests.support.made_data import packed, picture
from tests.support.projects import ROOT, edit
from trainer.commands.label import labelling_app, pool
from trainer.commands.label.session import Session
from trainer.commands.params_check import checked_params
from trainer.serving.web import Guard

__all__ = ["browser"]
COLOURS = ("blue", "green", "red")


class Project:
    """90 photos whose number gives their colour. Their features are their mean pixel."""

    def __init__(self):
        for name in ("params.yaml", "dvc.yaml"):
            shutil.copy(ROOT / name, name)
        Path("photos").mkdir()
        for number in range(90):
            pixels = np.array(picture(number)) // 2
            pixels[..., 2 - number % 3] += 127
            Image.fromarray(pixels).save(f"photos/{number}.png")
        self.data = {}
        self.set(path="photos", labels=None, attributes=[], classes=list(COLOURS))

    def set(self, **data):
        self.data |= data
        edit(Path(), "data", **data)

    def mislabel(self, wrong):
        """Give every photo a label in a table, and these a wrong one."""
        rows = (f"{n}.png,{COLOURS[(n + (n in wrong)) % 3]}\n" for n in range(90))
        Path("photos/t.csv").write_text("image,label\n" + "".join(rows))
        self.set(labels="t.csv", classes=None)

    def truth(self, name):
        return COLOURS[int(name.removesuffix(".png")) % 3]

    def session(self, labeller="a"):
        params = checked_params()
        return Session(pool.open_pool(params, None, None), params.data, labeller)

    def labeller(self, name="a"):
        return Labeller(self.session(name))

    def prepared(self):
        return packed(Path("photos"), curation=Path("curation"), **self.data)

    def lines(self, labeller="a"):
        """image, column and value."""
        file = Path(f"curation/labels/{labeller}.csv")
        lines = file.read_text("utf-8").splitlines()[1:] if file.exists() else []
        return [tuple(line.split(",")[:3]) for line in lines]


class Labeller:
    """Uses the API as the page does."""

    def __init__(self, session):
        self.session, app = session, Guard(labelling_app(session), "secret")
        self.client = TestClient(
            app, "http://127.0.0.1", headers={"Authorization": "Bearer secret"}
        )

    def send(self, action="look", photos=(), value="", old="", of="", **view):
        """`of` is the view's value."""
        view["value"] = of
        self.session.planner.refit.result()
        answer = {"action": action, "photos": photos, "value": value, "old": old, "view": view}
        return self.client.post("/answer", json=answer).json()

    def next(self, **view):
        return self.send(**view)["photos"][0]

    def decide(self, name, value):
        row = self.session.journal.curated.images.rows[name]
        return self.send("label", [self.next(photo=row)], value)


@pytest.fixture
def project(tmp_path, monkeypatch):
    def features(params, pack, *options):
        return np.float32([pack.image(row).mean(axis=(0, 1)) for row in range(len(pack.index))])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pool, "frozen_features", features)
    return Project()
