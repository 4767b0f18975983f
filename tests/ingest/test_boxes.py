"""A sample is a box in a photo: every format gives the pixels and labels of the crops alone."""

import json
from pathlib import Path
from xml.sax.saxutils import quoteattr

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.support.made_data import as_csv, decode, encoded, guessed, packed, picture
from trainer.commands.init.guess import guess_data
from trainer.core.boxes import Box, parse_id, sample_id
from trainer.core.errors import UserError
from trainer.data.images.crop import read_crops
from trainer.data.images.walk import walk
from trainer.ingest import packing
from trainer.ingest.boxes.columns import box_columns, with_boxes
from trainer.ingest.boxes.read import recognise
from trainer.ingest.boxes.shapes import drawn
from trainer.ingest.config import BoxParams, DataParams
from trainer.ingest.curation import Line, pinned_splits, write_pins
from trainer.ingest.labels.boxed import find_boxes
from trainer.ingest.tables.table import Row, Table

W, H = 150, 110
CLASSES = ["car", "pedestrian"]
# (frame, track, box), track by track, so that a photo's boxes are not neighbours.
BOXES = [
    (frame, track, Box(x + frame, 40 + frame, x + 21 + frame, 71 + 2 * frame))
    for track, x in enumerate((30, 70))
    for frame in (1, 2, 3)
]


def photo(frame):
    return f"images/{frame:06}.png"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "data", {photo(n): encoded(picture(n, (W, H))) for n in (1, 2, 3)})


def xywh(box):
    return [box.x0, box.y0, box.x1 - box.x0, box.y1 - box.y0]


def centred(box):
    x, y, w, h = xywh(box)
    return [f"{v:.6f}" for v in ((x + w / 2) / W, (y + h / 2) / H, w / W, h / H)]


def coco(*extra, width=W, height=H):
    rows = [{"image_id": f, "category_id": 7 + t, "bbox": xywh(box)} for f, t, box in BOXES]
    sizes = {"width": width, "height": height}
    content = {
        "images": [{"id": n, "file_name": f"{n:06}.png", **sizes} for n in (1, 2, 3)],
        "annotations": rows + [{"image_id": 1, "category_id": 7, **one} for one in extra],
        "categories": [{"id": 7 + n, "name": name} for n, name in enumerate(CLASSES)],
        "attributes": [{"id": 3, "name": "red, dark"}],
    }
    return {"coco.json": content}


def coco_as_text():
    content = coco()["coco.json"]
    content["annotations"] = json.loads(json.dumps(content["annotations"]), parse_int=str)
    return content | {"annotations": [one | {"iscrowd": "0"} for one in content["annotations"]]}


def merged_coco(key, **other):
    content = coco()["coco.json"]
    return {"coco.json": content | {key: [*content[key], content[key][0] | other]}}


def cvat_box(box, inside="", **keys):
    keys |= dict(zip(("xtl", "ytl", "xbr", "ybr"), box, strict=True))
    return f"<box {' '.join(f'{k}={quoteattr(str(v))}' for k, v in keys.items())}>{inside}</box>"


def cvat_images():
    images = (
        f'<image name="{n:06}.png" width="{W}" height="{H}">'
        + "".join(cvat_box(box, label=CLASSES[t]) for f, t, box in BOXES if f == n)
        + "</image>"
        for n in (1, 2, 3)
    )
    return {"cvat.xml": f"<annotations>{''.join(images)}</annotations>"}


def cvat_tracks(first=1, size=9):
    hat = '<attribute name="hat">{}</attribute>'.format
    tracks = (
        f'<track id="{n}" label="{name}">'
        + "".join(
            cvat_box(box, hat(["true", "false", "__undefined__"][f - 1]), frame=f - 1 + first)
            for f, t, box in BOXES
            if t == n
        )
        + cvat_box((1, 1, 9, 9), frame=8, outside=1)
        + "</track>"
        for n, name in enumerate(CLASSES)
    )
    meta = f"<meta><task><size>{size}</size></task></meta>"
    return {"cvat.xml": f"<annotations>{meta}{''.join(tracks)}</annotations>"}


def voc():
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format
    part = f"<part><name>head</name>{corners(1, 1, 5, 5)}</part>"
    return {
        f"Annotations/{n:06}.xml": "<annotation><filename>000001.png</filename>"  # since renamed
        + "".join(
            f"<object>{part}<name>{CLASSES[t]}</name>{corners(*box)}</object>"
            for f, t, box in BOXES
            if f == n
        )
        + "</annotation>"
        for n in (1, 2, 3)
    }


def yolo(shape=centred):
    files = {
        f"labels/{n:06}.txt": "".join(
            f"{t} {' '.join(shape(box))}\r\n" for f, t, box in BOXES if f == n
        )
        for n in (1, 2, 3)
    }
    return files | {"data.yaml": "names: [car, pedestrian]"}


def triangle(box):
    points = [(box.x0, box.y1), (box.x1, box.y1), (box.x0 + 4, box.y0)]
    return [f"{v:.6f}" for x, y in points for v in (x / W, y / H)]


def mot():
    rows = [[f, t + 1, *xywh(box), 1, (3, 1)[t], 1.0] for f, t, box in BOXES]
    return {"gt/gt.txt": as_csv([*rows, [600, 9, 1, 1, 5, 5, 0, 7, 1.0]])}


def label_studio():
    def result(track, box):
        x, y, w, h = xywh(box)
        value = {"x": 100 * x / W, "y": 100 * y / H, "width": 100 * w / W, "height": 100 * h / H}
        region = {"id": f"r{track}", "original_width": W, "original_height": H}
        for name, kind, answer in (("b", "rectanglelabels", CLASSES), ("hat", "choices", "01")):
            answers = {kind: [answer[track]], "rotation": 0}
            yield {**region, "from_name": name, "type": kind, "value": value | answers}

    tasks = [
        {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{n:06}.png"},
            "annotations": [{"result": [r for f, t, b in BOXES if f == n for r in result(t, b)]}],
        }
        for n in (1, 2, 3)
    ]
    return {"export.json": tasks}


def table(names="xmin ymin xmax ymax", shape=list, boxes=BOXES):
    rows = [[photo(f), CLASSES[t], *shape(box)] for f, t, box in boxes]
    return {"t.csv": as_csv([["image", "label", *names.split()], *rows])}


def in_a_cell(shape):
    rows = [[photo(f), CLASSES[t], shape(box)] for f, t, box in BOXES]
    return {"t.csv": as_csv([["image", "label", "bbox"], *rows])}


def by_photo(cells):
    """JSON Lines, with the cells that are made of each photo's boxes and their classes."""
    boxes = {n: [list(box) for frame, _, box in BOXES if frame == n] for n in (1, 2, 3)}
    rows = [{"image": photo(n), **cells(own, CLASSES)} for n, own in boxes.items()]
    return {"t.jsonl": "\n".join(map(json.dumps, rows))}


def label_studio_rows(**more):
    """Its CSV and JSON-MIN, which keep the results of each name in a cell."""
    rows = []
    for number, task in enumerate(label_studio()["export.json"]):
        found = [one for one in task["annotations"][0]["result"] if one["from_name"] == "b"]
        regions = [one["value"] | {"original_width": W, "original_height": H} for one in found]
        own = {name: cells[number] for name, cells in more.items()}
        rows.append({**task["data"], "id": number, "annotator": 1, "label": regions, **own})
    return rows


def label_studio_csv(**more):
    rows = label_studio_rows(**more)
    texts = [[c if isinstance(c, str) else json.dumps(c) for c in row.values()] for row in rows]
    return {"t.csv": as_csv([list(rows[0]), *texts])}


def pack_of(root, files, **params):
    write(root, files)
    labels = "t.csv" if "t.csv" in files else recognise(walk(root))[0][1]
    return packed(root, **{"labels": labels, **params})


def cut(root, name):
    file, box = parse_id(name)
    return np.array(Image.open(root / file))[box.y0 : box.y1, box.x0 : box.x1]


FORMATS = {
    "coco": coco(),
    "coco with numbers as text": {"coco.json": coco_as_text()},
    "cvat images": cvat_images(),
    "cvat tracks": cvat_tracks(),
    "cvat tracks beside frames counted from 1": cvat_tracks(first=0, size=3),
    "voc": voc(),
    "yolo": yolo(),
    "yolo polygons": yolo(triangle),
    "mot": mot(),
    "mot with a comma after each row": {"gt/gt.txt": mot()["gt/gt.txt"].replace("\n", ",\n,,,\n")},
    "mot with semicolons": {"gt/gt.txt": mot()["gt/gt.txt"].replace(",", ";").replace(".", ",")},
    "label studio": label_studio(),
    "corners": table(),
    "corner and size": table("bbox_left bbox_top bbox_width bbox_height", xywh),
    "fractions": table("x_center y_center width height", centred),
}


@pytest.mark.parametrize("files", FORMATS.values(), ids=FORMATS)
def test_every_format_packs_as_the_crops_alone_do(root, files):
    wanted = {sample_id(photo(frame), box): CLASSES[track] for frame, track, box in BOXES}
    result = pack_of(root, files, pack={"size": 16}, split={"val": 0, "test": 0})
    assert {name: row["label"] for name, row in result.labels.items()} == wanted
    for row, name in enumerate(result.pack.names):
        alone = decode(encoded(Image.fromarray(cut(root, name))), short_side=16)
        assert np.array_equal(result.pack.image(row), alone)


@pytest.mark.parametrize("files", FORMATS.values(), ids=FORMATS)
def test_a_detectors_boxes_are_found_in_every_format(root, tmp_path, files):
    out = write(tmp_path / "out", files)
    found = find_boxes(out if len(files) > 1 else out / min(files), walk(root))
    assert {(one.file, one.box) for one in found.boxes} == {(photo(f), b) for f, _, b in BOXES}
    assert not found.bad


CORNERS = ("x1", "y1", "x2", "y2")
NESTED = {
    "a list": (in_a_cell(lambda box: str([float(v) for v in box])), "xyxy"),
    "a tuple": (in_a_cell(lambda box: str(tuple(xywh(box)))), "xywh"),
    "numpy's": (in_a_cell(lambda box: str(np.array(box, float))), "xyxy"),
    "bare numbers": (in_a_cell(lambda box: " ".join(centred(box))), "cxcywh_relative"),
    "an object": (in_a_cell(lambda box: str(dict(zip(CORNERS, box, strict=True)))), "auto"),
    "two lists": (by_photo(lambda boxes, names: {"boxes": boxes, "label": names}), "xyxy"),
    "hugging face": (by_photo(lambda b, names: {"objects": {"bbox": b, "label": names}}), "xyxy"),
    "a list of objects": (
        by_photo(lambda b, n: {"found": [{"bbox": b[k], "label": n[k]} for k in (0, 1)]}),
        "xyxy",
    ),
    "label studio's csv": (label_studio_csv(), "auto"),
    "label studio's json-min": ({"t.json": label_studio_rows()}, "auto"),
}


@pytest.mark.parametrize(("files", "format"), NESTED.values(), ids=NESTED)
def test_boxes_within_a_cell_are_read_by_init_and_by_predict(root, files, format):
    wanted = {sample_id(photo(frame), box): CLASSES[track] for frame, track, box in BOXES}
    result, said = guessed(write(root, files), box_format=format)
    assert result.labels == {name: {"label": label} for name, label in wanted.items()}
    assert "are read as" in said
    for row, name in enumerate(result.pack.names):
        assert np.array_equal(result.pack.image(row), cut(root, name))
    found = find_boxes(root / min(files), walk(root), BoxParams(format=format))
    assert {sample_id(one.file, one.box) for one in found.boxes} == set(wanted)


def test_a_photo_in_a_parquet_file_is_decoded_once_for_its_boxes(root, tmp_path, monkeypatch):
    read, decoded = packing.upright, []
    monkeypatch.setattr(packing, "upright", lambda s, how: decoded.append(s) or read(s, how))
    rows = by_photo(lambda boxes, names: {"objects": {"bbox": boxes, "category": names}})
    rows = list(map(json.loads, rows["t.jsonl"].splitlines()))
    for row in rows:
        row["image"] = {"bytes": (root / row["image"]).read_bytes(), "path": row["image"]}
    (hub := tmp_path / "hub").mkdir()
    pq.write_table(pa.Table.from_pylist(rows), hub / "data.parquet")
    result, _ = guessed(hub, box_format="xyxy")
    assert result.column("label") == CLASSES * 3 and len(decoded) == 3
    for row, name in enumerate(result.pack.names):
        assert np.array_equal(result.pack.image(row), cut(root, name))


def test_four_numbers_in_a_cell_stop_where_they_read_two_ways(root):
    with pytest.raises(UserError, match=r"--box-format: the boxes in 'bbox' .* xywh .* or cxcywh"):
        guessed(write(root, in_a_cell(lambda box: str(xywh(box)))))


@pytest.mark.parametrize("cell", ["[1, 2, 3]", "none", "{'x': 1, 'y': 1, 'w': 5, 'h': 5}", "{}"])
def test_a_cell_that_is_unlike_the_other_boxes_is_a_bad_box(root, cell):
    files = in_a_cell(lambda box: cell if box == BOXES[3][2] else str(list(box)))
    with pytest.raises(UserError, match=r"t\.csv line 5"):
        pack_of(root, files, box={"columns": ["bbox"], "format": "xyxy"})


def test_a_list_beside_a_photos_boxes_is_dealt_out_only_with_an_item_for_each(root):
    hats = [["yes", "no"], ["no", "no"], ["no", "yes"]]
    hats[0] = "['yes' 'no']"  # as NumPy prints it
    files = label_studio_csv(hat=hats, bag=[["yes", "no"], "yes", ""])
    result, said = guessed(write(root, files))
    assert result.column("hat") == [1, 0, 0, 0, 0, 1]
    assert list(result.pack.space.attribute_names) == ["hat"] and "'bag' is not read" in said


def test_one_uneven_list_among_many_is_a_bad_row(root):
    boxes, names = [list(box) for *_, box in BOXES[:2]], [CLASSES] * 11 + [["car"]]
    rows = [{"image": photo(1), "boxes": boxes, "label": own} for own in names]
    with pytest.raises(UserError, match=r"item 12\): 'label' does not have one item for each box"):
        packed(
            write(root, {"t.json": rows}),
            labels="t.json",
            box={"columns": ["boxes"], "format": "xyxy"},
        )


def test_a_crowd_in_a_table_is_counted_and_not_learnt(root):
    files = by_photo(lambda b, _: {"objects": {"bbox": b, "label": CLASSES, "iscrowd": [0, 1]}})
    params = {"labels": "t.jsonl", "box": {"columns": ["objects"], "format": "xyxy"}}
    result = packed(
        write(root, {"t.jsonl": files["t.jsonl"].replace("[0, 1]", "[0, 0]", 1)}), **params
    )
    assert (
        result.column("label") == [*CLASSES, "car", "car"] and len(result.found("skipped_box")) == 2
    )


def test_a_boxs_own_fields_never_replace_its_photos(root):
    files = by_photo(lambda b, _: {"objects": {"bbox": b, "image": [photo(3)] * 2, "label": "van"}})
    found = find_boxes(write(root, files) / "t.jsonl", walk(root), BoxParams(format="xyxy")).boxes
    assert {(one.file, one.box) for one in found} == {(photo(f), box) for f, _, box in BOXES}
    assert found[0].cells == {"objects.image": photo(3), "label": "van"}


@pytest.mark.parametrize("told", [{}, {"label": ("label",)}])
def test_a_row_for_each_photo_keeps_the_photos_that_have_no_box(root, told):
    rows = [[photo(1), "ill", "[[5, 5, 30, 30]]"], [photo(2), "well", ""], [photo(3), "well", "[]"]]
    result, said = guessed(
        write(root, {"t.csv": as_csv([["image", "label", "boxes"], *rows])}), **told
    )
    assert result.labels == {image: {"label": label} for image, label, _ in rows}
    assert "give init a --box-format" in said


def test_a_class_for_each_photo_is_kept_beside_its_boxes(root):
    skies = ["sun", "rain", "sun"]
    result, said = guessed(write(root, label_studio_csv(choice=skies)))
    assert result.column("label") == skies and "data.box.columns: [label]" in said
    (root / "t.csv").unlink()
    tasks = label_studio()["export.json"]
    for task, sky in zip(tasks, skies, strict=True):
        answer = {"from_name": "label", "type": "choices", "value": {"choices": [sky]}}
        task["annotations"][0]["result"].append(answer)
    assert pack_of(root, {"export.json": tasks}).column("label") == skies
    assert guessed(root, box_format="xyxy")[0].column("label") == CLASSES * 3


def test_an_attribute_is_one_column_however_each_box_spells_it(root):
    files = cvat_tracks()
    files["cvat.xml"] = files["cvat.xml"].replace('"hat"', '"HAT "', 2)
    result = pack_of(root, files, attributes="all", split={"val": 0, "test": 0})
    assert [list(row.values())[1:] for row in result.labels.values()] == [[1], [0], [None]] * 2


KEYS = st.sampled_from([*CORNERS, "bbox", "points", "original_width", 1])
LEAVES = st.none() | st.integers(-5, 99) | st.floats() | st.text("1 ,[]{}", max_size=9)
CELLS = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner)
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(CELLS, st.booleans())
def test_any_cell_gives_boxes_or_says_why_not(cell, as_text):
    rows = [Row(1, ["a.png", str(cell) if as_text else cell])]
    table = Table(Path("t"), "json", ("image", "bbox"), lambda: iter(rows))
    assert box_columns(table) in (None, ["bbox"])
    boxed = with_boxes(table, DataParams(box=BoxParams(columns=["bbox"], format="xyxy")))
    found = list(boxed.rows())
    assert found and all(row.box and len(row.cells) == len(boxed.columns) for row in found)


def region(kind, **value):
    sizes = {"original_width": 200, "original_height": 100}
    result = {"from_name": "b", "type": kind, "value": value | {kind: ["car"]}, **sizes}
    return json.dumps([{"data": {"image": "a.png"}, "annotations": [{"result": [result]}]}])


@pytest.mark.parametrize(
    "shape",
    [
        cvat_box((25, 35, 55, 55), rotation=90),
        '<polygon points="30,60;50,60;35,30"/>',
        '<mask left="30" top="30" width="20" height="30"/>',
        region("rectanglelabels", x=25, y=30, width=15, height=20, rotation=90),
        region("polygonlabels", points=[[15, 60], [25, 60], [20, 30]]),
    ],
    ids=["cvat turned", "cvat polygon", "cvat mask", "label studio turned", "label studio polygon"],
)
def test_a_turned_box_a_polygon_and_a_mask_give_their_bounds(tmp_path, shape):
    cvat = f'<annotations><image name="a.png">{shape}</image></annotations>'
    name, text = ("a.xml", cvat) if shape.startswith("<") else ("a.json", shape)
    write(tmp_path, {"a.png": encoded(picture(0, (200, 100))), name: text})
    [found] = find_boxes(tmp_path / name, walk(tmp_path)).boxes
    assert found.box == Box(30, 30, 50, 60)


def test_attributes_are_read_and_a_tools_own_columns_are_not_learnt(root):
    whole = {"attributes": "all", "split": {"val": 0, "test": 0}}
    result = pack_of(root, cvat_tracks(), **whole)
    assert [a.name for a in result.pack.space.attributes] == ["hat"]
    assert result.column("hat") == [1, 0, None] * 2
    assert packed(write(root, label_studio()), labels="export.json", **whole).column("hat")[:2] == [
        0,
        1,
    ]
    extra = {"bbox": [1, 1, 9, 9], "attribute_ids": [3], "attributes": {"hat": True}}
    result = packed(write(root, coco(extra)), labels="coco.json", **whole)
    assert result.labels[f"{photo(1)}@1_1_10_10"] == {"label": "car", "hat": 1, "red, dark": 1}


def test_crowds_and_empty_boxes_are_counted_and_the_rest_clipped(root):
    extra = [
        {"bbox": [1, 1, 9, 9], "iscrowd": 1},
        {"bbox": [5, 5, 0, 0]},
        {"bbox": [-10, 100, 30, 30]},
        {"segmentation": [[3, 4, 20, 5, 9, 9], [8, 30, 9, 30, 9, 31]]},
    ]
    result = pack_of(root, coco(*extra))
    assert result.metrics["skipped"] == len(result.found("skipped_box")) == 2
    assert result.pack.names[-2:] == [f"{photo(1)}@-10_100_20_130", f"{photo(1)}@3_4_20_31"]
    assert np.array_equal(result.pack.image(6), np.array(Image.open(root / photo(1)))[100:, :20])


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (coco({"bbox": [W, 0, 9, 9]}), "annotation 7.*outside the photo of 150 x 110"),
        (coco({"bbox": [9, 9, -5, 5]}), "ends before it starts"),
        (coco({"bbox": [9, "x", 5, 5]}), "not the numbers of a box"),
        (coco(width=H, height=W), "before its EXIF rotation"),
        (coco(width=2 * W, height=2 * H), "drawn on 300 x 220"),
        (yolo() | {"labels/000003.txt": "0 40 40 10 10"}, "no fraction"),
        (yolo() | {"labels/000003.txt": "2 .5 .5 .1 .1"}, "only 2 have a name"),
        (yolo() | {"labels/000003.txt": "0 .9 .5 .5 .2 .2"}, "or class, score, box"),
        ({"gt/gt.txt": "1,1,5,n/a,9,9,1,1,1\n2,1,5,5,9,9,1,1,1"}, "line 1.*not the numbers"),
        (merged_coco("images", file_name="000002.png"), "two of its images have the id 1"),
        (merged_coco("categories", name="van"), "two of its categories have the id 7"),
        (table("left top w h", lambda box: ["1,020", 5, 9, 9]), "1,020 could hold a decimal comma"),
        (table("x y w h", xywh), r"could be xywh \(left.* or cxcywh \(centre"),
    ],
)
def test_a_box_that_may_be_misread_stops(root, files, words):
    with pytest.raises(UserError, match=words):
        pack_of(root, files)


def test_columns_of_any_name_are_read_in_the_format_that_is_set(root):
    files, box = table("a b c d", xywh), {"columns": list("abcd")}
    with pytest.raises(UserError, match=r"data\.box\.format"):
        pack_of(root, files, box=box)
    result = pack_of(root, files, box=box | {"format": "xywh"})
    assert result.pack.names == [sample_id(photo(frame), box) for frame, _, box in BOXES]


def test_a_table_with_a_row_for_each_photo_keeps_whole_photos_until_asked(root, capsys):
    files = table(boxes=[BOXES[0], BOXES[4]])
    assert pack_of(root, files).pack.names == [photo(1), photo(2)]
    assert "set data.box.columns: [xmin, ymin, xmax, ymax]" in capsys.readouterr().out
    assert not (root.parent / "pack/photos.zip").exists()


def test_a_frame_or_a_photo_is_never_taken_from_another_folder(tmp_path):
    frames = ["a/img1/000001.png", "b/img1/000001.png", "b/img1/000002.png"]
    files = dict.fromkeys(frames, encoded(picture(0, (W, H))))
    files |= {f"{v}/gt/gt.txt": "1,1,5,5,9,9,1,1,1\n2,1,6,5,9,9,1,1,1" for v in "ab"}
    root = write(tmp_path, files)
    found = find_boxes(root, walk(root))
    assert [one.cells["track"] for one in found.boxes] == ["a/1", "b/1", "b/1"]
    assert len(found.bad) == 1
    write(root, {"a/img1/000002.txt": "0 .5 .5 .2 .2"})
    assert not find_boxes(root / "a/img1", walk(root)).boxes


def test_a_table_of_tracks_joins_though_its_numbers_are_also_those_of_frames(root):
    people = {"gt/gt.txt": as_csv([[f, t + 1, *xywh(box), 1, 1, 1] for f, t, box in BOXES])}
    assert "One class leaves nothing to learn" in " ".join(guess_data(write(root, people)).notes)
    params = guess_data(write(root, {"tracks.csv": "track,hat,bag\n1,1,0\n2,0,1\n"})).params
    assert (
        packed(root, **params | {"split": {"val": 0, "test": 0}}).column("hat") == [1] * 3 + [0] * 3
    )


def test_a_video_whose_late_tracks_all_cross_a_cut_says_so(root):
    rows = [[1, 1, 5, 5, 20, 20, 1, 1, 1], [1, 2, 45, 5, 20, 20, 1, 3, 1]]
    rows += [[frame, 3, 80, 5, 20, 20, 1, 1, 1] for frame in (1, 2, 3)]
    with pytest.raises(UserError, match=r"(?s)nothing to score.*crosses a cut"):
        pack_of(root, {"gt/gt.txt": as_csv(rows)}, must_score=True)


def test_voc_keeps_its_own_split(root):
    lists = {"trainval": "000001\n000002", "train": "000001", "val": "000002", "test": "000003"}
    result = pack_of(root, voc() | {f"ImageSets/Main/{k}.txt": v for k, v in lists.items()})
    assert list(result.splits.values()) == ["train"] * 2 + ["val"] * 2 + ["test"] * 2


def test_a_turned_box_gives_its_bounds(root):
    files = cvat_images()
    files["cvat.xml"] = files["cvat.xml"].replace("<box ", '<box rotation="90" ', 1)
    # 21 x 32 about (41.5, 57) becomes 32 x 21.
    assert find_boxes(write(root, files) / "cvat.xml", walk(root)).boxes[0].box == (26, 47, 58, 68)


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
def test_boxes_are_cut_after_exif_rotation(root, form):
    upright, exif = Image.open(root / photo(1)), Image.Exif()
    exif[0x0112] = 6
    stored = encoded(upright.transpose(Image.Transpose.ROTATE_90), form, exif=exif)
    wanted = cut(root, sample_id(photo(1), BOXES[0][2]))
    assert np.array_equal(pack_of(root, yolo() | {photo(1): stored}).pack.image(0), wanted)


def test_the_margin_is_in_the_pack_for_predict_to_repeat(root):
    pack = pack_of(root, coco(), box={"margin": 0.25}).pack
    assert np.array_equal(pack.image(0), cut(root, f"{photo(1)}@26_33_57_81"))
    crops = read_crops(root / photo(1), [BOXES[0][2], Box(W, 0, W + 5, 5)], pack.settings)
    assert np.array_equal(crops[0], pack.image(0))
    assert "outside" in crops[1]


def test_a_photo_is_decoded_once_and_only_for_a_box_that_is_new(root, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    read, decoded = packing.upright, []
    monkeypatch.setattr(packing, "upright", lambda s, how: decoded.append(s) or read(s, how))
    pack_of(root, coco(), cache_gb=1)
    first = {file: file.read_bytes() for file in (tmp_path / "pack").glob("*.*")}
    pack_of(root, coco(), cache_gb=1)
    assert len(decoded) == 3
    assert {file: file.read_bytes() for file in first} == first
    pack = pack_of(root, coco({"bbox": [1, 1, 9, 9]}), cache_gb=1).pack
    assert len(decoded) == 4
    assert len(set(pack.image_digests.tolist())) == 7
    for row, name in enumerate(pack.names):
        assert np.array_equal(pack.image(row), cut(root, name))


def test_the_pack_shows_a_box_in_its_photo(root):
    shown, box = pack_of(root, coco()).pack.in_photo(0), BOXES[0][2]
    assert shown[box.y0, box.x0 + 5].tolist() == [255, 214, 0]
    assert np.abs(shown[:30] - np.array(Image.open(root / photo(1)), int)[:30]).mean() < 5


def test_corrections_and_pins_name_a_box_or_all_of_a_photo(root, tmp_path):
    first, second = (sample_id(photo(frame), box) for frame, _, box in BOXES[:2])
    lines = f"image,column,old,new\n{first[7:]},label,car,pedestrian\n{photo(3)},,,\n"
    pins = f"image,split\n{photo(2)},test\n"
    curation = write(tmp_path / "curation", {"corrections.csv": lines, "split.csv": pins})
    result = pack_of(root, coco(), curation=curation)
    assert result.column("label") == ["pedestrian", "car", "pedestrian", "pedestrian"]
    assert [result.splits[name] for name in (second, result.pack.names[3])] == ["test", "test"]
    write_pins(result.pack, curation / "split.csv")
    files = coco()
    files["coco.json"]["annotations"].reverse()
    assert pack_of(root, files, curation=curation, split={"seed": 5}).splits == result.splits


def test_a_box_that_is_drawn_anew_keeps_its_pin():
    lines = [Line("", {"image": "a.jpg@1_1_9_9", "split": "test"})]
    assert pinned_splits(lines, ["a.jpg@1_1_9_8", "b.jpg@1_1_9_9"]).tolist() == [2, -1]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(), *[st.integers(-50, 9000)] * 2, *[st.integers(1, 900)] * 2)
def test_a_box_has_one_id_in_every_format_and_comes_back_from_it(file, x, y, w, h):
    box = Box(x, y, x + w, y + h)
    assert parse_id(sample_id(file, box)) == (file, box)
    assert Box.of(*drawn([x, y, w, h], "xywh").corners) == box
    fractions = [f"{v / 10_000:.6f}" for v in (x + w / 2, y + h / 2, w, h)]
    assert Box.of(*(10_000 * v for v in drawn(fractions, "cxcywh_relative").corners)) == box
