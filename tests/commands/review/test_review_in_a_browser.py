import json
import shutil

import numpy as np
import pytest

from tests.support.made_data import Packed
from tests.support.made_project import write_pack
from tests.support.projects import edit, ran, run
from trainer.commands.doctor.trial import DATA, MODEL, make_photos
from trainer.commands.review.job import write_review
from trainer.core.labels import Attribute, LabelSpace
from trainer.data.pack import Pack
from trainer.ingest.corrections import read_corrections


def saved(page, file):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(file)
    return file


@pytest.mark.slow
def test_ten_suspects_decided_by_keyboard_survive_a_reload_and_reach_the_pack(
    tmp_path, trial, open_page
):
    photos, project = tmp_path / "photos", tmp_path / "project"
    make_photos(photos)
    lines = (photos / "labels.csv").read_text().splitlines()
    colours, wrong = ("red", "green", "blue"), range(0, 110, 11)
    for number in wrong:
        lines[1 + number] = lines[1 + number].replace(colours[number % 3], colours[number % 3 - 1])
    (photos / "labels.csv").write_text("\n".join(lines))
    run(tmp_path, "oarlock", "init", "project", "--data=photos", "--recipe=convnet", "--track-data")
    edit(project, "data", **DATA | {"attributes": []})
    edit(project, "model", **MODEL)
    shutil.copytree(trial().run().folder / "model", project / "data/weights/own")
    run(project, "dvc", "repro", "prepare")
    assert "Pinned 112 images" in run(project / "data", "oarlock", "pin")
    said = run(project, "oarlock", "review", "--pretrained=data/weights/own", "--size=14")
    assert "frozen features of data/weights/own at 14 x 14" in said

    page, seen = open_page(project / "review/index.html"), []
    for key in "cccccckdnc":
        seen.append(page.locator("#image").text_content())
        page.keyboard.press(key)
    assert set(seen) == {f"{number}.png" for number in wrong}
    truth = [int(name.removesuffix(".png")) % 3 for name in seen]
    expected = [colours[colour] for colour in truth[:6]]
    expected += [colours[truth[6] - 1], "gone", None, colours[truth[9] - 2]]
    page.reload()
    assert page.locator("#tally").text_content() == "10 decided"
    assert page.locator("#position").text_content() == "11 of 100"
    page.keyboard.press("ArrowLeft")
    page.keyboard.type(f"o{expected[-1].title()}\n")
    file = saved(page, tmp_path / "decisions.csv")

    assert "8 changed, 1 kept, 1 left out" in run(project, "oarlock", "review", "--apply", file)
    assert ran(run(project, "dvc", "repro", "prepare")) == ["prepare"]
    labels = Packed(Pack(project / "artifacts/data"), {}, []).labels
    now = [labels[name]["label"] if name in labels else "gone" for name in seen]
    assert now == expected
    assert json.loads((project / "metrics/data.json").read_text())["corrections"] == 9
    assert (project / "data/photos/labels.csv").read_text() == "\n".join(lines)
    assert run(project, "git", "ls-files", "data/photos*") == "data/photos.dvc\n"


@pytest.mark.slow
def test_names_stay_text_on_the_page_and_in_the_saved_file(tmp_path, monkeypatch, open_page):
    monkeypatch.chdir(tmp_path)
    classes = ("</script><b>x", '=1+"2",猫')
    space, rng = LabelSpace(classes, (Attribute("<!--"),)), np.random.default_rng(0)
    labels = rng.integers(2, size=(30, 2)).astype(np.int32)
    pack = write_pack(space, labels, 0, [f'@<u>"{n}",.jpg' for n in range(30)])
    write_review(pack, rng.normal(size=(30, 4)).astype(np.float32), "<i>made", tmp_path / "out")
    page = open_page(tmp_path / "out/index.html")
    page.keyboard.type("k" * 60)
    assert page.locator("b, u, i").count() == 0
    assert page.evaluate("[...document.images].filter(i => i.naturalWidth == 12).length") == 6
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    file = saved(page, tmp_path / "decisions.csv")
    assert {tuple(line.cells.values()) for line in read_corrections(file)} == {
        (name, column, text, text)
        for name, (kind, flag) in zip(pack.names, labels, strict=True)
        for column, text in (("label", classes[kind]), ("<!--", str(flag)))
    }
    assert '"@' not in file.read_text("utf-8") and '"=' not in file.read_text("utf-8")
