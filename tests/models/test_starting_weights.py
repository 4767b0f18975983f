"""Finding weights and loading them strictly: local files, earlier model folders and the hub."""

import json
import logging
import pickle
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub.errors
import numpy as np
import paddle
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from benchmarks.parity import REFERENCES, ROOT
from benchmarks.parity_inputs import write_made_model
from trainer.core.errors import UserError
from trainer.core.labels import Attribute, LabelSpace
from trainer.core.params import parse_section
from trainer.models.config import ModelParams
from trainer.models.hub import hub_commit, is_cached, read_interpolation
from trainer.models.model_folder import ModelConfig
from trainer.models.preprocessing import Preprocessing
from trainer.models.pretrained_weights import find_pretrained
from trainer.models.store import save_model, start_network, weights_of
from trainer.models.tensors import read_pdparams, read_tensors, write_tensors
from trainer.training.config import DistillParams

MADE = Path("data/weights/made")
SPACE = LabelSpace(("cat", "dog"), (Attribute("hat"),))
COMMIT = "0123456789" * 4


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A folder with a small ViT of 5x5 patches in data/weights/made."""
    monkeypatch.chdir(tmp_path)
    about = json.loads(next(REFERENCES.glob("*ViTForImage*")).read_text())
    write_made_model(MADE, about["configs"], about["shapes"])


def begin(space=SPACE, **model):
    model = {"type": "auto", "pretrained": str(MADE), "image_size": [40, 40]} | model
    params = parse_section({"model": model}, "model", ModelParams)
    start = find_pretrained(params)
    config = ModelConfig(start.architecture, space, start.preprocessing, {}, start.origin)
    return config, start_network(config, start, 0)


def change_config(**changes):
    config = json.loads((MADE / "config.json").read_text())
    (MADE / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize(("resample", "method"), [(3, "bicubic"), (2, "bilinear")])
def test_images_are_resized_as_the_weights_were_trained_unless_the_params_say(resample, method):
    file = MADE / "preprocessor_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"resample": resample}))
    config, network = begin()
    assert config.preprocessing.interpolation == method
    assert begin(interpolation="bilinear")[0].preprocessing.interpolation == "bilinear"
    save_model(Path("data/weights/earlier"), config, weights_of(network), {})
    assert begin(pretrained="data/weights/earlier")[0].preprocessing == config.preprocessing


def test_timm_names_its_interpolation():
    config = {"architecture": "resnet18", "pretrained_cfg": {"interpolation": "bicubic"}}
    Path("config.json").write_text(json.dumps(config))
    assert read_interpolation(Path()) == "bicubic"


@pytest.mark.parametrize("side", [12, 40, 150])
def test_bicubic_is_pillows_and_a_random_crops_is_close_to_it(side):
    coarse = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)
    image = Image.fromarray(coarse).resize((side, side), Image.Resampling.LANCZOS)
    wanted = np.array(image.resize((28, 56), Image.Resampling.BICUBIC), int)
    transform = Preprocessing(56, 28, interpolation="bicubic")
    assert np.abs(transform(np.array(image)) - wanted).max() <= 1
    assert np.abs(transform.resize(np.array(image), quick=True) - wanted).mean() < 3


def test_every_tensor_that_does_not_fit_is_named():
    tensors = read_tensors(MADE / "model.safetensors")
    del tensors["vit.layernorm.bias"]
    tensors["vit.embeddings.register_tokens"] = np.zeros((1, 4, 32), np.float32)
    tensors["vit.embeddings.cls_token"] = np.zeros((1, 1, 16), np.float32)
    write_tensors(MADE / "model.safetensors", tensors)
    with pytest.raises(UserError) as caught:
        begin()
    assert str(caught.value).splitlines()[1:] == [
        "  missing: norm.bias",
        "  unexpected: embed.registers",
        "  wrong shape: embed.cls_token is [1, 1, 16], not [1, 1, 32]",
    ]


def test_the_config_gives_architecture_and_statistics_and_params_go_over_it():
    architecture = begin(args={"drop_path": 0.1}, std=[1, 1, 1])[0].architecture
    assert (architecture.mean, architecture.std) == ((0.4, 0.5, 0.6), (1, 1, 1))
    assert (
        architecture.args | {"width": 32, "norm_eps": 1e-12, "drop_path": 0.1} == architecture.args
    )


@pytest.mark.parametrize(
    ("config", "model", "message"),
    [
        ({"hidden_act": "quick_gelu"}, {}, "hidden_act 'quick_gelu'"),
        ({"model_type": "beit"}, {}, "model_type 'beit'.*It reads ResNet, ViT"),
        ({"architecture": "resnet50d"}, {}, "architecture 'resnet50d'"),
        ({"architecture": "resnet18", "model_args": {"act_layer": "silu"}}, {}, "act_layer"),
        ({"hidden_size": "wide"}, {}, "damaged"),
        ({}, {"type": "resnet18"}, "is a vit_tiny"),
        ({}, {"args": {"dropout": 0.1}}, "model.args.dropout"),
        ({}, {"pretrained": "data/weights/absent"}, "does not exist"),
        ({}, {"pretrained": "data/weights"}, "holds no weights"),
        ({}, {"pretrained": "data/weights/../../x"}, "Copy local weights"),
        ({}, {"pretrained": "/tmp/x.safetensors"}, "Copy local weights"),
        ({}, {"pretrained": None}, "auto reads"),
        ({}, {"revision": "main"}, "model.revision"),
    ],
)
def test_weights_that_cannot_be_used_as_asked_are_refused(config, model, message):
    change_config(**config)
    with pytest.raises(UserError, match=message):
        begin(**model)


def test_a_cut_file_is_reported_as_damaged():
    file = MADE / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UserError, match="damaged"):
        begin()


def test_a_bare_file_needs_its_type_and_its_pixel_statistics():
    bare = shutil.copy(MADE / "model.safetensors", f"{MADE}/bare.safetensors")
    with pytest.raises(UserError, match="Name the architecture"):
        begin(pretrained=bare)
    config, described = begin()
    model = {"pretrained": bare, "type": "vit_tiny", "args": config.architecture.args}
    with pytest.raises(UserError, match=r"Set model\.mean and model\.std"):
        begin(**model)
    network = begin(**model, mean=[0.5] * 3, std=[0.5] * 3)[1]
    np.testing.assert_equal(weights_of(network.backbone), weights_of(described.backbone))


def test_a_folder_without_its_preprocessor_config_needs_its_pixel_statistics():
    (MADE / "preprocessor_config.json").unlink()
    with pytest.raises(UserError, match="does not say how its pixels were normalised"):
        begin()
    assert begin(mean=[0.5] * 3, std=[0.25] * 3)[0].architecture.std == (0.25,) * 3


def timm_architecture(name, **config):
    pixels = {"mean": [0.5] * 3, "std": [0.5] * 3}
    change_config(architecture=name, pretrained_cfg=pixels, **config)
    params = ModelParams(type="auto", pretrained=str(MADE), image_size=[224, 224])
    return find_pretrained(params).architecture


TIMM_NAMES = [
    "resnet18",
    "vit_tiny_patch16_224",
    "vit_small_patch14_reg4_dinov2",
    "efficientnet_b0",
    "convnext_atto",
    "swin_tiny_patch4_window7_224",
]


@pytest.mark.parametrize("name", TIMM_NAMES)
def test_null_model_args_in_a_timm_config_are_as_none(name):
    assert timm_architecture(name) == timm_architecture(name, model_args=None)


@pytest.mark.parametrize("name", TIMM_NAMES)
@pytest.mark.parametrize("pool", ["max", "avgmax"])
def test_a_pooling_that_is_not_built_is_refused_wherever_timm_states_it(name, pool):
    for config in ({"global_pool": pool}, {"model_args": {"global_pool": pool}}):
        with pytest.raises(UserError, match=f"global_pool '{pool}'"):
            timm_architecture(name, **{"global_pool": "avg"} | config)


def test_bfloat16_is_read_as_float32():
    header = json.dumps({"w": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    Path("w").write_bytes(len(header).to_bytes(8, "little") + header + b"\x80\x3f\x20\xc0")
    assert read_tensors(Path("w"))["w"].tolist() == [1.0, -2.5]


def test_an_earlier_model_keeps_its_backbone_and_the_outputs_whose_names_return():
    config, network = begin()
    save_model(
        Path("data/weights/old"),
        config,
        weights_of(network) | {"head.bias": np.float32([1, 2, 3])},
        {},
    )
    other = LabelSpace(("dog", "hat"), (Attribute("cat"), Attribute("hat")))
    new_config, new = begin(other, pretrained="data/weights/old")
    assert new_config.architecture == config.architecture
    assert new.head.bias.tolist() == [2, 0, 0, 3]
    assert np.array_equal(new.head.weight.numpy()[:, 0], network.head.weight.numpy()[:, 1])
    np.testing.assert_equal(weights_of(new.backbone), weights_of(network.backbone))


def test_an_earlier_models_positions_are_resized_from_its_own_grid():
    config, network = begin(image_size=[16, 48])
    save_model(Path("data/weights/old"), config, weights_of(network), {})
    new = begin(pretrained="data/weights/old", image_size=[48, 16])[1]
    old = network.backbone.embed.pos_embed[:, 1:].reshape([1, 2, 6, 32]).transpose([0, 3, 1, 2])
    expected = paddle.nn.functional.interpolate(old, [6, 2], mode="bicubic").flatten(2)[0].T
    assert np.allclose(new.backbone.embed.pos_embed[0, 1:].numpy(), expected.numpy(), atol=1e-5)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_paddle_vision_file_gives_its_own_features(protocol):
    peer = paddle.vision.models.mobilenet_v3_small(scale=0.35)
    peer.eval()
    paddle.save(peer.state_dict(), "data/weights/m.pdparams", protocol=protocol)
    model = {"type": "mobilenet_v3_small", "args": {"scale": 0.35}}
    network = begin(pretrained="data/weights/m.pdparams", **model)[1]
    peer.num_classes, images = 0, paddle.randn([1, 3, 40, 40])
    assert np.array_equal(network.backbone(images).numpy(), peer(images).flatten(1).numpy())


def test_a_pdparams_file_cannot_run_code():
    class MakesAFolder:
        def __reduce__(self):
            return Path.mkdir, (Path("ran"),)

    Path("w.pdparams").write_bytes(pickle.dumps({"w": MakesAFolder()}))
    with pytest.raises(UserError, match="asks to run pathlib"):
        read_pdparams(Path("w.pdparams"))
    assert not Path("ran").exists()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=3),
    st.sampled_from(["<f2", "<f4", ">f4", "<f8", "<i8"]),
    st.sampled_from("CF"),
    st.integers(1, 60),
)
def test_any_saved_array_is_read_back_and_a_cut_file_is_refused(shape, dtype, order, cut):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype, order=order)
    file, data = Path("w.pdparams"), pickle.dumps({"w": array}, protocol=4)
    file.write_bytes(data)
    assert np.array_equal(read_pdparams(file)["w"], array)
    file.write_bytes(data[:-cut])
    with pytest.raises(UserError, match="not a plain state dict"):
        read_pdparams(file)


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """owner/made, at the tag v1, in a cache of its own. Downloading fails as it does offline."""
    repository = tmp_path / "hub" / "models--owner--made"
    shutil.copytree(MADE, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "v1").write_text(COMMIT)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))

    def offline(*args, **options):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    return repository / "snapshots" / COMMIT


def test_cached_hub_weights_need_no_network_and_record_their_commit(hub_cache, capsys):
    origin = begin(pretrained="owner/made", revision="v1")[0].origin
    assert origin == begin()[0].origin | {"pretrained": "owner/made", "revision": COMMIT}
    assert capsys.readouterr().out == ""


def test_with_no_network_the_error_says_how_to_work_offline(hub_cache):
    (hub_cache / "preprocessor_config.json").unlink()  # guessing mean and std would be silent harm
    with pytest.raises(UserError, match=r"(?s)offline.*model.pretrained: data/weights/made"):
        begin(pretrained="owner/made", revision="v1")


def test_the_commit_of_a_cached_model_needs_no_network(hub_cache):
    with pytest.raises(UserError, match="cannot download"):
        hub_commit("owner/made")
    (hub_cache.parents[1] / "refs" / "main").write_text(COMMIT)
    assert hub_commit("owner/made") == COMMIT


def test_weights_count_as_cached_only_with_their_preprocessor_config(hub_cache):
    assert is_cached("owner/made", "v1")
    (hub_cache / "preprocessor_config.json").unlink()
    assert not is_cached("owner/made", "v1")


def test_a_download_reports_no_usage_and_logs_no_requests(tmp_path, monkeypatch, caplog):
    agents = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            agents.append(self.headers["User-Agent"])
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        download = partial(huggingface_hub.hf_hub_download, endpoint=address, token=False)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, value in {"CACHE": "hub", "OFFLINE": False, "DISABLE_TELEMETRY": False}.items():
            monkeypatch.setattr(f"huggingface_hub.constants.HF_HUB_{name}", value)
        caplog.set_level(logging.INFO)
        with pytest.raises(UserError, match="has no model 'owner/absent'"):
            begin(pretrained="owner/absent")
        server.shutdown()
    assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
    assert agents and "agent/" not in agents[0]
    assert not [record for record in caplog.records if record.name.startswith("httpx")]


def test_a_failed_download_names_the_mirror_and_the_cause(hub_cache, monkeypatch, capsys):
    def refused(*args, **kwargs):
        raise huggingface_hub.errors.LocalEntryNotFoundError("") from OSError("bad certificate")

    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", "https://me:secret@mirror.invalid")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refused)
    with pytest.raises(UserError, match=r"from mirror\.invalid \(OSError: bad certificate\)"):
        begin(pretrained="owner/other")
    assert capsys.readouterr().out == "Downloading config.json of owner/other from mirror.invalid\n"


def test_finding_weights_and_checking_params_load_no_paddle():
    modules = "trainer.commands.params_check, trainer.models.pretrained_weights"
    code = f"import sys, {modules}; sys.exit('paddle' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@pytest.mark.parametrize("typed", [r"data\weights\made", r"data\weights/made"])
def test_a_path_with_backslashes_is_local_and_not_sent_to_the_hub(typed):
    params = ModelParams(type="auto", pretrained=typed)
    assert (params.pretrained, params.local_weights) == ("data/weights/made", True)
    assert DistillParams(teacher=typed).teacher == "data/weights/made"
