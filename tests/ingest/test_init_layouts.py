"""Folders that are not plain class folders: init reads them, or prints a command that does."""

import json
import re
import shlex
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from tests.support.made_data import as_csv, packed, picture, write_columns, write_images
from trainer.commands.init import init
from trainer.commands.init.guess import guess_data
from trainer.core.errors import UserError
from trainer.core.yaml12 import read_yaml

PETS = ("bull_dog", "bull_terrier", "cat")
EACH = list(product(PETS, range(4)))


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("trainer.commands.init.put_under_git", lambda *_: [])
    return tmp_path / "my photos"


def run(*options):
    return CliRunner().invoke(init, ["p", "--data", "my photos", "--recipe", "convnet", *options])


def prepared(root):
    return packed(root, **read_yaml(Path("p/params.yaml"))["data"] | {"path": str(root)})


def by_first_command(root, why):
    """init must stop, for this reason, and write nothing."""
    error = run().exception
    assert isinstance(error, UserError) and why in str(error) and not Path("p").exists()
    line = next(line for line in str(error).splitlines() if line.startswith("  oarlock init"))
    CliRunner().invoke(init, shlex.split(line)[2:], catch_exceptions=False)
    return prepared(root)


@pytest.mark.parametrize(
    ("form", "why"),
    [
        ("Fold{half}/{pet}/{n}.png", "dates, folds or batches"),
        ("2024-05-0{half}/{pet}/{n}.png", "dates, folds or batches"),
        ("all/shop{half}x/{pet}/{n}.png", "could each be the classes"),
        ("train/{pet}.{n}.png", "class folders"),
        ("{pet}_{n}.png", "class folders"),
        ("{pet}{n}.png", "class folders"),
        ("batch_{half}/{n}-{pet}.png", "dates, folds or batches"),
        ("pets_{side}/{pet} {n}.png", "name the split"),
        ("{side}/{side}/{pet}.{n}.png", "class folders"),
    ],
)
def test_the_first_command_finds_the_class_wherever_the_path_has_it(root, form, why):
    parts = ({"pet": p, "n": n, "half": n % 2, "side": ("train", "test")[n % 2]} for p, n in EACH)
    truth = {form.format(**one): {"label": one["pet"]} for one in parts}
    write_images(root, truth)
    assert by_first_command(root, why).labels == truth


def mask(photo):
    return photo.convert("L").point(lambda grey: 255 * (grey > 128))


@pytest.mark.parametrize(
    ("form", "other", "change"),
    [
        ("{}/images/{}.png", "{}/masks/{}.png", mask),
        ("{}/raw/{}.png", "{}/outline/{}.png", mask),
        ("{}/{}.png", "{}/{}_mask.png", mask),
        ("{}/{}.png", "GT/{}{}.png", mask),
        ("natural/{}/{}.png", "mono/{}/{}.png", lambda photo: photo.convert("L")),
    ],
)
def test_masks_and_other_renderings_are_left_out(root, form, other, change):
    write_images(root, [form.format(*pair) for pair in EACH])
    for seed, pair in enumerate(EACH):
        (root / other.format(*pair)).parent.mkdir(parents=True, exist_ok=True)
        change(picture(seed)).save(root / other.format(*pair))
    truth = {form.format(*pair): {"label": pair[0]} for pair in EACH}
    assert by_first_command(root, "Run the command").labels == truth


@pytest.mark.parametrize(
    ("form", "classes"),
    [
        ("{}/{}.png", ("mask", "no_mask", "plain")),
        ("{0}/{0} {1}/1.png", PETS),
        ("{}/day{}/1.png", PETS),
    ],
)
def test_class_folders_that_only_resemble_those_are_taken(root, form, classes):
    write_images(root, [form.format(*pair) for pair in product(classes, range(4))])
    assert run().exit_code == 0 and prepared(root).pack.space.classes == classes


def test_a_class_that_keeps_its_photos_by_date_is_a_class_like_the_others(root):
    write_images(root, ["cat/1.png", *(f"dog/2024-05-0{n}/1.png" for n in range(1, 5))])
    assert run().exit_code == 0 and prepared(root).pack.space.classes == ("cat", "dog")


def test_a_table_for_a_few_photos_does_not_push_the_class_folders_aside(root):
    write_images(root, [f"{pet}/{pet}{n}.png" for pet, n in EACH])
    (root / "checked.csv").write_text("image,label\ncat/cat0.png,ok\n")
    assert len(by_first_command(root, "only 1 of 12 images").labels) == 12


def test_tables_of_other_photos_are_joined_and_one_of_the_same_photos_is_named(root):
    for pet in PETS:
        write_images(root, [f"{pet}/{n}.png" for n in range(4)], 4 * PETS.index(pet))
        rows = [("image", "label"), *((f"{n}.png", "ab"[n % 2]) for n in range(4))]
        (root / pet / f"{pet}.csv").write_text(as_csv(rows))
    (root / "cat/old.csv").write_text(as_csv(rows))
    assert "not used: cat/old.csv" in run().output
    assert prepared(root).column("label") == list("ab" * 6)


def test_lists_give_the_split_and_the_patients_sex_and_the_date_are_slices(root):
    findings = ["None seen", "Edema", "Edema|Mass", "Mass"] * 15
    dates = [f"2020-01-0{n % 7 + 1}" for n in range(60)]
    write_columns(root, {"Taken": dates, "Findings": findings, "Patient Sex": list("MMF" * 20)})
    (root / "train_val.txt").write_text("".join(f"{n}.png\n" for n in range(50)))
    (root / "test.txt").write_text("".join(f"{n}.png\n" for n in range(50, 60)))
    assert guess_data(root).params["slices"] == ["Taken", "Patient Sex"]
    assert "  0.png (train): None seen" in run().output
    result = prepared(root)
    assert not result.pack.space.classes
    assert result.labels["2.png"] == {"Edema": 1, "Mass": 1, "None seen": 0}
    assert [split == "test" for split in result.splits.values()] == [False] * 50 + [True] * 10


def test_flags_beside_each_photo_win_over_its_folder(root):
    truth = {f"day{n % 2}/{pet[::-1]}{n}.png": {"label": pet} for pet, n in EACH}
    write_images(root, truth)
    for name, labels in truth.items():
        flags = {pet: pet == labels["label"] for pet in PETS}
        content = {"flags": flags, "shapes": [], "imagePath": Path(name).name}
        (root / name).with_suffix(".json").write_text(json.dumps(content))
    assert run().exit_code == 0 and prepared(root).labels == truth


def test_a_table_of_people_joins_by_the_files_names_and_exclusive_columns_are_offered(root):
    write_images(root, [f"cam{n % 2}/{n // 2:04}_{n}.png" for n in range(24)])
    rows = [(n, n % 2, *np.eye(3, dtype=int)[n % 3]) for n in range(12)]
    header = ("person_id", "hat", "top_red", "top_blue", "top_grey")
    (root / "people.csv").write_text(as_csv([header, *rows]))
    offer = "data.one_of: {top_kind: [top_red, top_blue, top_grey]}"
    assert offer in run("--pattern", "{camera}/{person_id}_{}").output
    assert prepared(root).labels["cam1/0001_3.png"] == {
        "hat": 1,
        "top_red": 0,
        "top_blue": 1,
        "top_grey": 0,
    }


@pytest.mark.parametrize(
    ("form", "why"),
    [
        ("{person}/{n}.png", "a row for each id"),  # where person 1 could be taken for 1.png
        ("{person:04}/frame{n}.png", "a row for each id"),  # and the people for classes
        ("crops/{person:04}_c{half}_{n}.png", "two or more class folders"),
        ("cam{half}/s-{person}-x{n}.png", "a row for each id"),
    ],
)
def test_a_table_of_people_is_found_in_the_paths_with_no_option(root, form, why):
    people = [{"hat": person % 2, "bag": person // 6} for person in range(12)]
    truth = {form.format(person=n // 3, n=n, half=n % 2): people[n // 3] for n in range(36)}
    write_images(root, truth)
    rows = [(person, *labels.values()) for person, labels in enumerate(people)]
    (root / "people.csv").write_text(as_csv([("pid", "hat", "bag"), *rows]))
    result = by_first_command(root, why)
    assert result.labels == truth
    sides = [result.splits[name] for name in truth]
    assert sides[::3] == sides[1::3] == sides[2::3] and len(set(sides)) == 3


def test_a_table_of_people_joins_one_of_numbered_images(root):
    write_columns(root, {"person": [n // 3 for n in range(36)]})
    rows = [(person, person % 2, person // 6) for person in range(12)]
    (root / "people.csv").write_text(as_csv([("person", "hat", "bag"), *rows]))
    assert run().exit_code == 0
    assert prepared(root).column("hat") == [n // 3 % 2 for n in range(36)]


def test_numbers_that_count_the_photos_are_not_taken_for_people(root):
    truth = {f"train/{n}.png": {"label": PETS[n % 3]} for n in range(24)}
    write_images(root, [*truth, *(f"test/{n}.png" for n in range(12))])
    rows = [(n, PETS[n % 3]) for n in range(24)]
    (root / "train/labels.csv").write_text(as_csv([("id", "label"), *rows]))
    assert run().exit_code == 0 and prepared(root).labels == truth


def test_a_list_of_test_ids_is_no_table_of_people(root):
    truth = {f"train/a{n}.png": {"label": PETS[n % 3]} for n in range(12)}
    write_images(root, [*truth, "test/b0.png", "test/b1.png"])
    (root / "train.csv").write_text(
        as_csv([("id", "label"), *((f"a{n}", PETS[n % 3]) for n in range(12))])
    )
    (root / "test.csv").write_text("id\nb0\nb1\n")
    assert run().exit_code == 0 and prepared(root).labels == truth


def test_an_unrelated_table_of_ids_does_not_stop_class_folders(root):
    write_images(root, [f"{pet}/{n}_small.png" for n, pet in enumerate(PETS * 4)])
    rows = as_csv([("site_id", "country"), *((n, "ab"[n % 2]) for n in range(9000))])
    (root / "sites.csv").write_text(rows)
    (root / "orders.csv").write_bytes(rows.encode() + b"7,caf\xe9\n")
    assert run().exit_code == 0 and prepared(root).pack.space.classes == PETS


def test_a_table_that_only_names_numbered_class_folders_does_not_stop_init(root):
    write_images(root, [f"{n % 3}/photo{n}.png" for n in range(12)])
    (root / "kinds.csv").write_text(as_csv([("id", "name"), *enumerate(PETS)]))
    assert run().exit_code == 0 and prepared(root).pack.space.classes == ("0", "1", "2")


def test_boxes_in_a_table_are_cut_out_and_their_shape_is_the_inputs(root):
    write_images(root, [f"{n}.png" for n in range(6)])
    rows = [(f"{n}.png", 5 + n % 2, 6, 2, 4, "ab"[n % 2]) for n in range(6)]
    (root / "t.csv").write_text(as_csv([("image", "x", "y", "w", "h", "label"), *rows]))
    assert re.search("--box-format: .* xywh .* or cxcywh", str(run().exception))
    assert "of about 4 x 2" in run("--box-format", "cxcywh").output
    assert prepared(root).labels["0.png@4_4_6_8"] == {"label": "a"}


def test_box_files_win_over_folders_and_a_detectors_output(root):
    write_images(root, [f"{folder}/{folder}.png" for folder in "xy"])
    for name, more in {"guessed.json": {"score": 0.9, "category_id": 1}, "true.json": {}}.items():
        boxes = [
            {"image_id": n // 2, "category_id": 1 + n % 2, "bbox": [n, 0, 4, 8], **more}
            for n in range(4)
        ]
        content = {
            "images": [{"id": n, "file_name": f"{f}/{f}.png"} for n, f in enumerate("xy")],
            "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "bus"}],
            "annotations": boxes,
        }
        (root / name).write_text(json.dumps(content))
    output = run().output
    assert "left, top, width, height" in output and "not used: guessed.json" in output
    assert prepared(root).column("label") == ["car", "bus"] * 2


def test_photos_with_no_labels_start_with_declared_ones(root):
    write_images(root, [f"2024-05-0{n % 2 + 1}/{n}.png" for n in range(6)])
    assert "--classes" in str(run().exception)
    output = run("--classes", "cat,dog", "--attributes", "collar,coat=long|short").output
    assert output.endswith("  oarlock label\n  dvc repro\n")
    data = read_yaml(Path("p/params.yaml"))["data"]
    assert data["classes"] == ["cat", "dog"]
    assert data["values"] == {"collar": [], "coat": ["long", "short"]}
