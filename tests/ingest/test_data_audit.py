import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.support.made_data import packed, packed_columns, picture, read_audit, write_images
from trainer.core.errors import UserError
from trainer.ingest import packing


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def faulty(root):
    write_images(root, ["0.png", "1.png", "2.png", "3.png"])
    (root / "cut.png").write_bytes((root / "0.png").read_bytes()[:60])
    rows = ["0,a,train", "cut,c,train", "=gone,a,val", "2,a,b,test", "3,a,later", "1,b,train"]
    (root / "t.csv").write_text("\n".join(["image,label,split", *rows]))
    return root


def test_stop_tells_every_cause_at_once_and_lists_every_row(faulty):
    with pytest.raises(UserError) as stop:
        packed(faulty, labels="t.csv")
    for words in ("4 of 6 rows", "cut.png (t.csv line 3)", "line 4", "line 5", "'later'", "skip"):
        assert words in str(stop.value)
    assert [row["severity"] for row in read_audit(faulty)].count("bad") == 4
    assert not (faulty.parent / "pack/pack.json").exists()


def test_skip_accounts_for_every_row_and_puts_no_image_in_anothers_place(faulty):
    result = packed(faulty, labels="t.csv", bad_rows="skip")
    assert [result.metrics[key] for key in ("train", "val", "test", "skipped")] == [2, 0, 0, 4]
    assert result.pack.space.classes == ("a", "b")
    assert np.array_equal(result.pack.image(1), picture(1))
    assert result.found("missing_file") == ["'=gone"]  # text, not a formula


@pytest.fixture
def copied(root):
    for n in range(150):
        (root / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        picture(n, (64, 48)).save(root / "ab"[n % 2] / f"{n}.png")
    shutil.copy(root / "a/0.png", root / "b/same.png")
    for n in range(2, 22, 2):
        Image.open(root / f"a/{n}.png").resize((40, 30)).save(root / f"a/z{n}.jpg", quality=80)
    return root


def test_copies_are_found_and_kept_on_one_side(copied):
    result = packed(copied)
    assert result.found("duplicate") == result.found("label_conflict") == ["b/same.png"]
    assert sorted(result.found("near_duplicate")) == sorted(f"a/z{n}.jpg" for n in range(2, 22, 2))
    assert [result.metrics[key] for key in ("duplicates", "near_duplicates", "skipped")] == [
        1,
        10,
        0,
    ]
    assert all(result.splits[f"a/{n}.png"] == result.splits[f"a/z{n}.jpg"] for n in range(2, 22, 2))


def test_dropping_copies_leaves_one_of_each_and_none_in_dispute(copied):
    result = packed(copied, duplicates="drop")
    assert sorted(result.pack.names) == sorted(f"{'ab'[n % 2]}/{n}.png" for n in range(1, 150))
    assert result.metrics["skipped"] == 12
    assert sum(f.stat().st_size for f in result.pack.folder.glob("images/*")) == 149 * 64 * 48 * 3
    for row, name in enumerate(result.pack.names):
        assert np.array_equal(result.pack.image(row), picture(int(Path(name).stem), (64, 48)))


def test_frames_of_one_scene_do_not_swallow_the_split(root):
    scene = np.array(picture(0, (64, 64)))
    for n in range(60):
        (root / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        frame = scene.copy()
        frame[n, n] ^= 1
        Image.fromarray(frame).save(root / "ab"[n % 2] / f"{n}.png")
    result = packed(root)
    assert Counter(result.splits.values()) == {"train": 42, "val": 6, "test": 12}
    assert len(result.found("look_alikes")) == 1


def test_dropping_copies_keeps_the_one_in_test(root):
    write_images(root, ["0.png", "1.png", "2.png"])
    rows = ["0,a,train", "1,b,train", "2,b,val", "0,a,test"]
    (root / "t.csv").write_text("\n".join(["image,label,split", *rows]))
    assert packed(root, labels="t.csv", duplicates="drop").splits["0.png#2"] == "test"


def test_val_is_cut_from_train_by_group_and_test_is_left_alone(root):
    columns = {
        "label": ["a", "b"] * 25,
        "split": ["train"] * 40 + ["test"] * 10,
        "person": [n // 4 for n in range(50)],
    }
    sides = list(packed_columns(root, columns, split={"group": "person"}).splits.values())
    assert sides[40:] == ["test"] * 10 and Counter(sides[:40]) == {"train": 36, "val": 4}
    assert all(len(set(sides[n : n + 4])) == 1 for n in range(0, 40, 4))


def test_rare_classes_warn_unless_dropped(root):
    columns = {"label": ["rare"] * 2 + ["a", "z"] * 5}
    assert packed_columns(root, columns).found("rare_class", "detail") == ["'rare' has only 2"]
    dropped = packed_columns(root, columns, rare_classes={"action": "drop"})
    assert (dropped.column("label"), dropped.metrics["skipped"]) == (["a", "z"] * 5, 2)
    assert dropped.pack.space.classes == ("a", "z")


def test_an_attribute_that_a_split_cannot_score_is_named(root):
    columns = {
        "hat": [0, 1, 1, "", 0, 0],
        "split": ["train", "train", "val", "val", "test", "test"],
    }
    result = packed_columns(root, columns)
    assert result.found("unscorable_attribute", "detail") == [
        "'hat' has no negative in val, no positive in test"
    ]
    assert result.found("unlabelled") == ["3.png"]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_bytes_depend_on_neither_folder_nor_cores_and_the_data_is_untouched(
    faulty, tmp_path_factory, monkeypatch
):
    before, moved = contents(faulty), tmp_path_factory.mktemp("moved") / "data"
    shutil.copytree(faulty, moved)
    for folder, cores in ((faulty, 1), (moved, 5)):
        monkeypatch.setattr(packing, "core_count", lambda cores=cores: cores)
        packed(folder, labels="t.csv", bad_rows="skip")
    assert contents(faulty.parent) == contents(moved.parent)
    assert contents(faulty) == before


def test_a_pack_that_would_not_fit_is_refused_first(copied, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=500_000))
    with pytest.raises(UserError, match=r"needs about 1\.\d MB.*data\.pack\.format: jpeg"):
        packed(copied)
    assert [path.name for path in copied.parent.iterdir()] == ["data"]


@pytest.mark.slow
def test_the_sample_is_what_its_readme_says(tmp_path):
    sample = Path(__file__).parents[2] / "data/sample"
    result = packed(tmp_path / "data", path=str(sample), labels="labels.parquet", attributes="all")
    assert Counter(result.splits.values()) == {"train": 7200, "val": 800, "test": 1500}
    rows = {tuple(row.values()) for row in result.labels.values()}
    assert len(rows) == 10
    for row in rows:
        line = "|" + "".join(" |" if cell is None else f" {cell} |" for cell in row)
        assert line in (sample / "README.md").read_text(encoding="utf-8")
