"""Whatever a label file holds, the readers give a result or a clear error."""

import io
import zipfile

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_saved_forms import FORMS, NAMES, mat

from tests.support.fuzz import mutations
from tests.support.made_data import as_csv, encoded, packed, picture, write_images
from trainer.commands.init.guess import guess_data
from trainer.core.errors import UserError
from trainer.data.images.decode import BadImage, read_photo
from trainer.ingest.tables import cells
from trainer.ingest.tables.read import read_table

SEEDS = {
    **{form: FORMS[form] for form in ("clean", "title", "utf-16", "xlsx", "json lines", "parquet")},
    "hugging face": FORMS["parquet with bytes and class names"],
    "tags": "image,label,tags\n001,a,x;y\n002,b,['x']\n",
    "class list": "images/001.png 0\nimages/002.png 1\n",
    "attribute list": "images/001.png\t0,1,-1\nimages/002.png\t1,0,1\n",
    "index list": "images/001.png 0 2\nimages/002.png 1\nimages/004.png 2 1 0\n",
    "cells": 'image,label,a\n001,[\'a\'],"[1, 0, 0]"\n002,b,"{""choices"": [""x"", ""y""]}"\n',
    "label studio": '[{"data": {"image": "001"}, "annotations": [{"result": [{"from_name": '
    '"label", "value": {"choices": ["a"]}}]}]}, {"image": "002", "label": "b"}]',
    "cvat": '<?xml version="1.0" encoding="utf-8"?><a><image name="001"><tag label="a"/></image>'
    '<image name="002"><tag label="b"><attribute name="x">1</attribute></tag></image></a>',
    "celeba": "2\nBald Young\n001.png -1  1\n002.png  1 -1\n",
    "mat": mat(),
}


@pytest.mark.parametrize("form", SEEDS)
def test_a_mutated_file_is_read_or_refused(tmp_path, form):
    write_images(root := tmp_path / "data", NAMES)
    for data in mutations(SEEDS[form]):
        (root / "t.csv").write_bytes(data)
        try:
            result = packed(root, labels="t.csv", attributes="all", bad_rows="skip")
            skipped = [row for row in result.audit if row["severity"] == "bad"]
            assert result.metrics["skipped"] == len(skipped)
            assert len(set(result.pack.names)) == len(result.pack.labels)
            assert guess_data(root).rows
        except UserError as error:
            assert any(place in str(error) for place in ("t.csv", "data."))


BIRDS = ["cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png"]
CUB = {
    "images.txt": "".join(f"{n} {name}\n" for n, name in enumerate(BIRDS)),
    "image_class_labels.txt": "0 1\n1 1\n2 2\n3 2\n",
    "classes.txt": "1 cat\n2 dog\n",
    "train_test_split.txt": "0 1\n1 0\n2 1\n3 0\n",
}
# The file to damage: what lies beside it, and the params that read it.
BESIDE = {
    **{name: (CUB, {"labels": "images.txt"}) for name in CUB},
    "train.txt": ({"train.txt": "\n".join(BIRDS)}, {"labels": "train.txt"}),
    "words.txt": ({"words.txt": "cat Felis, house\ndog Canis\n"}, {"names": "words.txt"}),
    "words.json": ({"words.json": '{"cat": "Felis", "dog": "Canis"}'}, {"names": "words.json"}),
}


@pytest.mark.parametrize("name", BESIDE)
def test_a_mutated_list_or_side_file_is_read_or_refused(tmp_path, name):
    write_images(root := tmp_path / "data", BIRDS)
    files, params = BESIDE[name]
    for file, text in files.items():
        (root / file).write_text(text)
    assert len(packed(root, **params).pack.space.classes) == 2
    for data in mutations(files[name]):
        (root / name).write_bytes(data)
        try:
            result = packed(root, **params, bad_rows="skip")
            assert {image.partition("#")[0] for image in result.pack.names} <= set(BIRDS)
        except UserError as error:
            assert any(place in str(error) for place in (*files, "data."))


DEEP = np.asarray(picture(0)).astype(np.uint16) * 16
FORMS_OF_IMAGES = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "JPEG2000", "PPM", "AVIF")
IMAGES = {
    **{form: lambda form=form: encoded(picture(0), form) for form in FORMS_OF_IMAGES},
    "JPEG with no end": lambda: encoded(picture(0), "JPEG", progressive=True)[:-2],
    "16-bit grey": lambda: encoded(Image.fromarray(DEEP[..., 0]), "TIFF"),
    "16-bit colour": lambda: cv2.imencode(".png", DEEP)[1].tobytes(),
    "float": lambda: encoded(Image.fromarray(DEEP[..., 0].astype(np.float32)), "TIFF"),
}


@pytest.mark.filterwarnings("ignore::Warning")
@pytest.mark.parametrize("form", IMAGES)
def test_a_mutated_image_is_decoded_or_refused(form):
    for data in mutations(IMAGES[form]()):
        try:
            pixels = read_photo(data, {"size": 8, "pixel_range": "image"})[0]
            assert (pixels.dtype, pixels.shape[2]) == ("uint8", 3)
        except BadImage as error:
            assert error.reason


WORDS = st.text("ab1 ,;|\t\"'é猫", max_size=6).map(lambda text: f"x{text}x")


@given(
    st.lists(st.lists(WORDS, min_size=3, max_size=3), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "A title\n", "Made today, by hand; draft\n\n"]),
)
def test_any_written_table_reads_back(tmp_path_factory, rows, mark, encoding, ending, title):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    text = title + as_csv([["image", "a", "b"], *rows], delimiter=mark, lineterminator=ending)
    path.write_bytes(text.encode(encoding))
    table = read_table(path)
    assert table.columns == ("image", "a", "b")
    assert [list(row.cells) for row in table.rows()] == rows


@given(st.one_of(st.text(), st.floats(), st.integers(), st.none(), st.binary()))
def test_a_cells_meaning_survives_being_written_as_text(cell):
    assert cells.key(f" {cells.value(cell)} ") == cells.key(cell)
    assert not (cells.is_unknown(cell) and cells.yes_no(cell) is not None)


@pytest.mark.parametrize("part", ["xl/workbook.xml", "xl/worksheets/sheet1.xml"])
def test_a_workbook_with_a_mutated_part_is_read_or_refused(tmp_path, part):
    with zipfile.ZipFile(io.BytesIO(FORMS["xlsx"])) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for data in mutations(parts[part]):
        with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as archive:
            for name, content in (parts | {part: data}).items():
                archive.writestr(name, content)
        try:
            table = read_table(tmp_path / "t.xlsx")
            assert all(len(row.cells) == len(table.columns) for row in table.rows())
        except UserError as error:
            assert "t.xlsx" in str(error)
