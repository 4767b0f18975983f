import base64
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from tests.support.browser import browser, open_page  # noqa: F401
from tests.support.commands import run
from tests.support.made_model import write_images, write_model
from trainer.core.labels import Attribute, LabelSpace
from trainer.serving.predictor import Predictor

EXPLAIN = ("explain", "artifacts/release", "--out", "why.html")


def test_the_page_has_each_columns_answer_and_map_and_similar_photos(project, open_page):  # noqa: F811
    name = "<img src=x onerror=alert(1)>&amp;.png"
    shutil.copy("photos/8.png", name)
    Path("cut.png").write_text("x")
    assert "Skipped cut.png" in run(*EXPLAIN, name, "cut.png", "photos/170.png")
    page, one = open_page(Path("why.html")), Predictor("artifacts/release").predict(name)
    assert page.locator("h2").all_inner_texts() == [name, "photos/170.png"]
    first = page.locator("section").first
    assert first.locator(".said").all_inner_texts() == [one.label, *one.values.values()]
    assert f"{100 * one.confidence:.1f}%" in first.locator(".answer").first.inner_text()
    assert (
        first.locator("img.heat").evaluate_all("all => all.map(i => i.naturalHeight)") == [48] * 3
    )
    similar = first.locator(".neighbour").all_inner_texts()
    assert len(similar) == 5 and all(text in similar[0] for text in ("1.00", "blue", "8.png"))
    assert all(int(n) < 96 for n in re.findall(r"(\d+)\.png", "".join(similar)))  # train alone


def test_the_page_has_no_absolute_path_and_names_all_that_it_leaves_out(project):
    Path("new/deep").mkdir(parents=True)
    shutil.copy("photos/8.png", "new/deep")
    for name in ("cut.png", "raw.cr2"):
        Path("new", name).write_text("x")
    here = Path.cwd()
    run("explain", str(here / EXPLAIN[1]), *EXPLAIN[2:], str(here / "new"))
    page = Path("why.html").read_text("utf-8")
    assert here.name not in page
    for text in (
        ">…/new/deep/8.png<",
        "Skipped …/new/cut.png",
        "left out: 1, such as …/new/raw.cr2",
    ):
        assert text in page


def test_a_box_is_explained_as_its_crop_is_and_shown_in_its_photo(project):
    photo, frame = Image.open("photos/8.png"), Image.new("RGB", (200, 150), "grey")
    frame.paste(photo, (30, 20))
    frame.save("frame.png")
    box = f"frame.png@30_20_{30 + photo.width}_{20 + photo.height}"
    said = run(*EXPLAIN, box, "frame.png@500_0_510_10", "photos/8.png")
    assert "lies outside the photo of 200 x 150" in said
    _, boxed, alone = Path("why.html").read_text("utf-8").split("<section")
    assert f">{box}<" in boxed and boxed.count("The box in its photo") == 1
    assert "The box in its photo" not in alone
    assert re.findall(r"[\d.]+% sure", boxed) == re.findall(r"[\d.]+% sure", alone) != []


def test_evaluate_stores_the_maps_that_explain_draws(project):
    stored = load_file("artifacts/eval/heat-maps.safetensors")
    key = next(key for key in sorted(stored) if key.startswith("test/"))
    _, row, column = key.split("/")
    run(*EXPLAIN, f"photos/{156 + int(row)}.png")
    drawn = re.search(
        rf'base64,([^"]+)" alt="Heat map of {column or "class"}',
        Path("why.html").read_text("utf-8"),
    )
    heat = np.array(Image.open(io.BytesIO(base64.b64decode(drawn[1]))))
    assert heat.max() == 255 and np.abs(heat.astype(int) - stored[key]).max() <= 1


def test_outside_its_project_it_has_maps_and_says_what_it_lacks(project):
    shutil.rmtree("artifacts/data")
    assert "run this in the project that trained" in run(*EXPLAIN, "photos/8.png")
    assert Path("why.html").read_text("utf-8").count('class="heat"') == 3


def test_of_many_tags_the_most_confident_noes_are_left_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("trainer.commands.explain.MOST_COLUMNS", 8)
    files, space = write_images(Path("photos")), LabelSpace((), tuple(map(Attribute, "abcdefghij")))
    write_model(Path(EXPLAIN[1]), files, decisions=None, space=space)
    assert "shows 8 of the 10 columns" in run(*EXPLAIN, str(files[0]))
    shown = re.findall(r'alt="Heat map of (\w)', Path("why.html").read_text("utf-8"))
    yes = Predictor(EXPLAIN[1]).predict(files[0]).attribute_probabilities
    assert shown == sorted(sorted(yes, key=yes.get)[2:])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([*EXPLAIN, "photos", "./photos"], "a page holds 200"),
        ([*EXPLAIN, "photos/labels.csv"], "None of the images could be read"),
        ([*EXPLAIN[:3], "photos/1.png", "photos/2.png"], "ends in .html"),
        (
            [
                "explain",
                str(Path(__file__).parents[1] / "stored/v1_export/onnx"),
                *EXPLAIN[2:],
                "photos",
            ],
            "is an export",
        ),
    ],
)
def test_a_mistake_is_named_and_no_page_is_written(project, args, message):
    assert message in run(*args, ok=False)
    assert not Path("why.html").exists()
