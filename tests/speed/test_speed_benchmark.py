"""The benchmark's bookkeeping. No test here depends on how long anything takes."""

import click
import pytest
from click.testing import CliRunner
from PIL import Image

from benchmarks.answering import labelled_files
from benchmarks.contest import contest, ratios, spread, target_line
from benchmarks.photos import TABLE, found_photos, lay_out, made_photos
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
    outcomes = contest({"own": own, "peer": {"": running("peer", 2, 2, 4)}}, rounds=3)
    assert order == ["slow", "quick", "peer", "quick", "peer", "quick", "peer"]
    assert outcomes["own"].setting == "quick"
    by_round = ratios(outcomes["own"].runs["rate"], outcomes["peer"].runs["rate"])
    assert spread(by_round, "x") == "2.00x (1.25 to 3.00)"


def test_a_target_is_judged_by_the_median():
    assert target_line("ratio", [0.8, 0.9, 5.0], "x", least=1).endswith("at least 1x: MISSED |")
    assert target_line("added", [1.0, 4.0, 9.0], "%", most=5).endswith("at most 5%: met |")


def test_every_contender_reads_the_same_split_from_enlarged_copies(photos, tmp_path):
    found = found_photos(photos, photos / TABLE)
    files = labelled_files(str(lay_out(found, tmp_path / "large", long_side=500)), "test")
    assert [f"tint{label}" for _, label in files] == [p.label for p in found if p.split == "test"]
    assert len(files) == 20
    with Image.open(files[0][0]) as image:
        assert (image.format, image.size) == ("JPEG", (500, 376))


def test_a_folder_without_class_folders_is_refused(photos):
    with pytest.raises(click.UsageError, match="Found 0 photos"):
        found_photos(photos, None)


def test_help_and_refusing_bad_params_import_no_paddle(photos):
    data = ["--photos", str(photos), "--labels", str(photos / TABLE)]
    result = CliRunner().invoke(main, [*data, "--row=startup", "--repeats=1", "--device=cpu"])
    assert result.exit_code == 0, result.output
    assert "| modules of Paddle imported | 0 | none: met |" in result.output
