"""The benchmark's bookkeeping. No test here depends on how long anything takes."""

import re

import click
import pytest
from click.testing import CliRunner
from PIL import Image

from benchmarks.answering import labelled_files
from benchmarks.contest import comparison, contest
from benchmarks.photos import TABLE, found_photos, lay_out, made_photos
from benchmarks.processes import Project, run_python
from benchmarks.run import main


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    return lay_out(made_photos(folder / "made", 100), folder / "laid out")


def test_contenders_take_turns_and_keep_their_best_setting():
    order = []

    def running(name, *rates):
        left = list(rates)
        return lambda: order.append(name) or {"rate": left.pop(0)}

    own = {"slow": running("slow", 1), "quick": running("quick", 4, 6, 5)}
    runs = contest({"own": own, "peer": running("peer", 2, 2, 4)}, rounds=3)
    assert order == ["slow", "quick", "peer", "quick", "peer", "quick", "peer"]
    assert comparison(runs) == [
        "| own (quick) | 5.00 images/s (4.00 to 6.00) |",
        "| peer | 2.00 images/s (2.00 to 4.00) |",
        "| over peer | 2.00x (1.25 to 3.00) |",
    ]


def test_every_contender_reads_the_same_labels_from_enlarged_copies(photos, tmp_path):
    found = found_photos(photos, photos / TABLE)
    files = labelled_files(str(lay_out(found, tmp_path / "large", long_side=500)))
    assert [f"tint{label}" for _, label in files] == [label for _, label in found]
    with Image.open(files[0][0]) as image:
        assert (image.format, image.size) == ("JPEG", (500, 376))


def test_a_folder_without_class_folders_is_refused(photos):
    with pytest.raises(click.UsageError, match="Found 0 photos"):
        found_photos(photos, None)


@pytest.mark.parametrize(("status", "command"), [(0, ["oarlock", "--help"]), (1, ["stages.train"])])
def test_help_and_refusing_bad_params_import_no_paddle(status, command, tmp_path):
    Project(tmp_path).write({"train": {"epochs": "many"}})
    imports = run_python(["-X", "importtime", "-m", *command], tmp_path, status=status).output
    assert re.search(r"\| +click\b", imports) and not re.search(r"\| +paddle\b", imports)


@pytest.mark.slow
def test_a_row_prints_its_table(photos):
    data = ["--photos", str(photos), "--labels", str(photos / TABLE)]
    result = CliRunner().invoke(main, [*data, "--row=startup", "--repeats=1", "--device=cpu"])
    assert result.exit_code == 0, result.output
    assert re.search(r"\| oarlock --help \| [\d.]+ s \|", result.output)
