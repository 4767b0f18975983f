"""Whatever a label file holds, the readers give a result or a clear error."""

import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_saved_forms import FORMS, NAMES, mat

from tests.support.made_data import as_csv, encoded, packed, picture, write_images
from trainer.core.errors import UserError
from trainer.images.decode import BadImage, decode
from trainer.ingest.guess import guess_data
from trainer.tables import cells
from trainer.tables.read import read_table

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "40"))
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
PIECES = [*(bytes([byte]) for byte in b'",;\t\n\r /\\\0\xff\xe9{[-1.'), b"../", b"NA", b"\\ud800"]


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        new = rng.choice([rng.choice(PIECES), rng.randbytes(1), data[rng.randint(0, at) : at][:20]])
        data[at : at + rng.choice([0, len(new), len(new), 5])] = new
    return bytes(data)


@pytest.mark.parametrize("form", SEEDS)
def test_a_mutated_file_is_read_or_refused(tmp_path, form):
    root, rng, seed = tmp_path / "data", random.Random(0), SEEDS[form]
    write_images(root, NAMES)
    for _ in range(ROUNDS):
        (root / "t.csv").write_bytes(mutated(seed.encode() if isinstance(seed, str) else seed, rng))
        try:
            result = packed(root, labels="t.csv", attributes="all", bad_rows="skip")
            skipped = [row for row in result.audit if row["severity"] == "bad"]
            assert result.metrics["skipped"] == len(skipped)
            assert len(set(result.pack.names)) == len(result.pack.labels)
            assert guess_data(root).rows
        except UserError as error:
            assert any(place in str(error) for place in ("t.csv", "data."))


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "JPEG2000", "PPM"])
def test_a_mutated_image_is_decoded_or_refused(form):
    rng = random.Random(0)
    for _ in range(ROUNDS):
        try:
            pixels = decode(mutated(encoded(picture(0), form), rng))
            assert (pixels.dtype, pixels.shape[2]) == ("uint8", 3)
        except BadImage as error:
            assert error.reason


WORDS = st.text("ab1 ,;|\t\"'é猫", max_size=6).map(lambda text: f"x{text}x")


@given(
    st.lists(st.lists(WORDS, min_size=3, max_size=3), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]),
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
