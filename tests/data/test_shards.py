import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.made_data import packed, write_images
from trainer.core.errors import UserError
from trainer.data.pack import Pack, shard_starts

FIRST_VERSION = Path(__file__).parents[1] / "stored/v1/artifacts/data"


def shards(digests):
    return {tuple(part.tolist()) for part in np.split(digests, shard_starts(digests)[1:])}


@pytest.mark.parametrize("count", [3_000, 30_000])
def test_a_hundredth_more_images_anywhere_rewrites_under_a_tenth(count):
    rng = np.random.default_rng(0)
    after = rng.integers(2**63, size=count + count // 100).astype("<u8")
    before = np.delete(after, rng.choice(len(after), count // 100, replace=False))
    assert sum(map(len, shards(after) - shards(before))) < 0.08 * count
    assert sum(map(len, shards(after) - shards(after[:count]))) < 0.015 * count


def test_a_large_set_keeps_to_about_ten_thousand_files():
    digests = np.random.default_rng(0).integers(2**63, size=300_000).astype("<u8")
    assert len(shard_starts(digests)) < 10_500


@given(st.lists(st.integers(0, 5), min_size=1, max_size=60))
def test_shards_cover_each_image_once_even_among_copies(digests):
    sizes = np.diff([*shard_starts(np.array(digests, "<u8")), len(digests)])
    assert sizes.sum() == len(digests) and sizes.min() >= 1 and sizes.max() <= 7


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("shards") / "photos"
    write_images(root, [f"{kind}/{n}.png" for kind in "ab" for n in range(12)])
    return root


def test_an_image_has_its_files_digest_under_any_settings(photos):
    large = packed(photos).pack
    files, pixels = large.image_digests, large.packed_digests(np.arange(24))
    small = packed(photos, pack={"size": 8, "format": "jpeg"}).pack
    assert small.image_digests.tolist() == files.tolist() and len(set(files)) == 24
    assert not set(small.packed_digests(np.arange(24))) & set(pixels)


def read_all(folder):
    pack = Pack(folder)
    return pack.names, [pack.image(row) for row in range(len(pack.index))]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["index.npy", "labels.npy", "names.json", "digests.npy", "*.bin"])
def test_a_damaged_file_is_named_with_the_fix(photos, tmp_path, version, name):
    source = FIRST_VERSION if version == 1 else packed(photos).pack.folder
    folder = shutil.copytree(source, tmp_path / "pack")
    for file in sorted(folder.rglob(name))[:1]:
        data = file.read_bytes()
        forms = [b"", data[:7], data[:70], data[: len(data) // 2], data[:-3], None]
        if (version, name) != (1, "*.bin"):  # it has no digests, and any bytes are pixels
            forms += [bytes(len(data)), data[:20] + b"\xff" * 8 + data[28:], b"[1]"]
        if name in ("index.npy", "labels.npy"):
            forms.append(data[:-32] + b"\x7f" * 32)
        for form in forms:
            file.unlink() if form is None else file.write_bytes(form)
            with pytest.raises(UserError, match=rf"{file.name}.*`dvc repro -f prepare`"):
                read_all(folder)
        file.write_bytes(data)
    assert read_all(folder)[0] == Pack(source).names
