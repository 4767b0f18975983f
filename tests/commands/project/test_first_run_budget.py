"""What init chooses for so many photos, this machine and this much time."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import CLASS_FOLDERS, photos
from tests.support.projects import ROOT, environment
from trainer.commands.init import plan
from trainer.commands.init.guess import Guess, Hints
from trainer.commands.params_check import parse_params
from trainer.commands.project.params_text import overlay
from trainer.core.params import read_params
from trainer.ingest.config import DataParams

TWO_CORES = plan.Machine(2, 120)


@pytest.fixture
def planned(monkeypatch):
    """The params, and the printed lines, for data that need not exist."""

    def make(rows, size=(375, 500), minutes=5, machine=TWO_CORES, recipe=None, attributes=0):
        guess = Guess(
            DataParams().model_dump(), rows, size, [], rows // 10, attributes > 0, attributes
        )
        monkeypatch.setattr(plan, "guess_data", lambda *_: guess)
        monkeypatch.setattr(plan, "this_machine", lambda: machine)
        values, lines = plan.plan_params(Path("photos"), recipe, Hints(), minutes)
        params = overlay(read_params(ROOT / "params.yaml"), values)
        return parse_params(params, Path()), "\n".join(lines)

    return make


def work(params):
    backbone = plan.BASE if "base" in params.model.pretrained else plan.SMALL
    return backbone.gflop(params.model.image_size)


def test_the_count_of_operations_is_the_published_one_for_a_vit_base():
    # ViT-B/16 at 224 pixels has 197 tokens too, and takes 17.6 billion multiply-adds.
    assert plan.BASE.gflop([196, 196]) == pytest.approx(2 * 17.6, rel=0.02)


def test_more_time_fewer_photos_or_a_gpu_buy_a_better_model(planned):
    usual = work(planned(3_700)[0])
    assert work(planned(3_700, minutes=2)[0]) < usual < work(planned(3_700, minutes=20)[0])
    assert work(planned(9_000)[0]) < usual < work(planned(300)[0])
    on_gpu, lines = planned(3_700, machine=plan.Machine(8, 3_000, gpu=True))
    assert work(on_gpu) > usual and "GPU" in lines


@pytest.mark.parametrize("rows", [50, 1_000, 3_700, 12_000])
def test_the_estimate_is_within_the_budget_and_the_offer_of_more_is_true(planned, rows):
    params, lines = planned(rows)
    assert int(re.search(r"Estimate: about (\d+) min", lines)[1]) <= 5
    if offer := re.search(r"--minutes (\d+) would allow", lines):
        assert work(planned(rows, minutes=int(offer[1]))[0]) > work(params)


def test_a_budget_that_nothing_meets_is_said_to_be_missed(planned):
    params, lines = planned(400_000)
    assert "over --minutes 5" in lines
    assert (params.model.features, params.train.epochs) == ("last", 5)


def test_tiny_photos_are_enlarged_for_pretrained_weights_and_long_ones_keep_their_shape(planned):
    model = planned(3_000, (32, 32))[0].model
    assert model.pretrained == "facebook/dinov2-small" and model.image_size == [168, 168]
    assert planned(3_000, (512, 128))[0].model.image_size == [336, 84]


def test_people_get_pixels_before_a_larger_backbone(planned):
    model = planned(3_000, (128, 64), machine=plan.Machine(2, 175), attributes=30)[0].model
    assert (model.pretrained, model.image_size) == ("facebook/dinov2-small", [224, 112])
    assert model.features == "queries"


@pytest.mark.parametrize(("rows", "outputs"), [(100_000, 30), (3_000, 800)])
def test_people_get_bands_where_queries_would_take_too_much(planned, rows, outputs):
    fast = plan.Machine(64, 3_000)
    model = planned(rows, (128, 64), machine=fast, attributes=outputs)[0].model
    assert model.features == "bands"


def test_with_the_hub_off_only_cached_weights_are_chosen(planned, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    params, lines = planned(100, (20, 20))
    assert (params.model.pretrained, params.model.image_size) == (None, [20, 20])
    assert "HF_HUB_OFFLINE" in lines
    cached = Path("hub/models--facebook--dinov2-small")
    for name in ("refs/main", "snapshots/abc/config.json", "snapshots/abc/model.safetensors"):
        (cached / name).parent.mkdir(parents=True, exist_ok=True)
        (cached / name).write_text("{}" if name.endswith(".json") else "abc")
    params, lines = planned(100, (20, 20))
    assert params.model.pretrained == "facebook/dinov2-small" and "downloads" not in lines


@pytest.mark.parametrize(
    ("rows", "size", "recipe", "pack"),
    [
        (3_000, (1440, 1080), None, (168, "jpeg")),
        (3_000, (96, 96), None, (168, "raw")),
        (100, (1440, 1080), None, (224, "raw")),
        (3_000, (375, 500), "finetune", (115, "jpeg")),  # 96 pixels of a crop of 70% of the area
        (3_000, (375, 500), "mae", (256, "jpeg")),
    ],
)
def test_the_pack_holds_what_the_model_reads_and_no_more(planned, rows, size, recipe, pack):
    chosen = planned(rows, size, recipe=recipe)[0].data.pack
    assert (chosen.size, chosen.format) == pack


def test_a_busy_machine_gets_the_same_estimate(monkeypatch):
    idle, clock = plan.this_machine(), itertools.count()
    monkeypatch.setattr("time.perf_counter", lambda: next(clock))
    assert plan.this_machine() == idle


def test_photos_are_rejected_only_where_val_can_set_the_threshold(planned):
    assert [planned(rows)[0].evaluate.reject for rows in (480, 490)] == [None, 0.02]


def test_hub_weights_get_their_commit(planned):
    model = planned(3_000)[0].model
    assert model.revision == f"commit of {model.pretrained}"


@pytest.mark.slow
def test_init_estimates_without_paddle_and_says_when_the_hub_gave_no_commit():
    photos("photos", (20, 20), CLASS_FOLDERS)
    command = [sys.executable, "-X", "importtime", "-m", "oarlock", "init", "p", "--data", "photos"]
    env = environment() | {"HF_HUB_CACHE": str(Path("hub").resolve()), "HF_HUB_OFFLINE": "1"}
    result = subprocess.run(
        [*command, "--recipe", "probe"], env=env, capture_output=True, text=True, check=True
    )
    for words in ("Estimate: about", "The first run downloads", "model.revision is null"):
        assert words in result.stdout
    assert not re.search(r"\| +paddle$", result.stderr, re.MULTILINE)
