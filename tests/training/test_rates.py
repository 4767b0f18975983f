"""Schedules, and each parameter's rate and weight decay, as real optimizer steps show them."""

import math

import numpy as np
import paddle
import psutil
import pytest

from trainer.core.labels import LabelSpace
from trainer.models.backbones.stack import frozen_layers
from trainer.models.config import ModelParams
from trainer.models.model_folder import ModelConfig
from trainer.models.preprocessing import Preprocessing
from trainer.models.pretrained_weights import find_pretrained
from trainer.models.store import start_network, weights_of
from trainer.training.config import TrainParams
from trainer.training.optimizer import Schedule
from trainer.training.state import TrainState

VIT = {"width": 8, "depth": 3, "heads": 2, "patch_size": 4, "layer_scale": True}


def state_of(optimizer, model="vit_tiny", args=VIT, freeze=False):
    start = find_pretrained(ModelParams(type=model, args=args, image_size=[8, 8]))
    network = start_network(
        ModelConfig(start.architecture, LabelSpace(("a", "b")), Preprocessing(8, 8), {}), start, 0
    )
    params = TrainParams(lr=1, optimizer=optimizer)
    return TrainState(network, params, frozen_layers(network.backbone, freeze))


def moves(state, gradient, steps=1):
    """How far each parameter falls from 1, at a rate of 0.1 and one gradient throughout."""
    paddle.assign(paddle.ones_like(state.parameters.values), state.parameters.values)
    for _ in range(steps):
        paddle.assign(
            paddle.full_like(state.parameters.gradients, gradient), state.parameters.gradients
        )
        state.optimizer.set_lr(0.1)
        state.optimizer.step()
    weights = weights_of(state.network)
    return {name: 1 - float(weights[name].mean()) for name in state.parameters.trained}


def vit_depth(name):
    if ".blocks." in name:
        return int(name.split(".")[2]) + 1
    return 0 if ".embed." in name else 4


OPTIMIZERS = ["AdamW", "Adam", "Momentum", "SGD", "paddle.optimizer:Adamax"]


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_layer_decay_scales_block_k_by_d_to_the_l_minus_k(kind):
    state = state_of({"type": kind, "layer_decay": 0.65, "backbone_lr_scale": 0.5})
    for name, move in moves(state, gradient=1).items():
        scale = 0.5 if name.startswith("backbone") else 1
        assert move == pytest.approx(0.1 * scale * 0.65 ** (4 - vit_depth(name)), abs=1e-6), name


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_only_matrices_and_kernels_take_weight_decay(kind):
    found = moves(state_of({"type": kind, "args": {"weight_decay": 0.5}}), gradient=0, steps=2)
    layers = ("attn.qkv", "attn.proj", "fc1", "fc2")
    expected = {f"backbone.blocks.{i}.{layer}.weight" for i in range(3) for layer in layers}
    expected |= {"backbone.embed.patches.weight", "head.weight"}
    assert {name for name, move in found.items() if move} == expected


@pytest.mark.parametrize("kind", ["AdamW", "SGD"])
def test_weight_decay_follows_each_layers_rate(kind):
    state = state_of({"type": kind, "args": {"weight_decay": 0.5}, "layer_decay": 0.5})
    found = moves(state, gradient=0)
    assert found["head.weight"] == pytest.approx(0.1 * 0.5, abs=1e-6)
    assert found["backbone.blocks.1.fc1.weight"] == pytest.approx(0.1 * 0.5 * 0.25, abs=1e-6)


@pytest.mark.parametrize(("nesterov", "fall"), [(False, 1 + 1.5), (True, 1.5 + 1.75)])
def test_momentum_takes_its_arguments(nesterov, fall):
    state = state_of({"type": "Momentum", "args": {"momentum": 0.5, "use_nesterov": nesterov}})
    assert moves(state, gradient=1, steps=2)["head.bias"] == pytest.approx(0.1 * fall)


@pytest.mark.slow
def test_a_resnets_depths_are_its_stem_and_residual_blocks():
    found = moves(state_of({"type": "SGD", "layer_decay": 0.8}, "resnet18", {}), gradient=1)
    depths = {
        "conv1": 0,
        "bn1": 0,
        "layer1.0.conv1": 1,
        "layer3.0.downsample.0": 5,
        "layer4.1.bn2": 8,
    }
    for name, depth in depths.items():
        assert found[f"backbone.{name}.weight"] == pytest.approx(0.1 * 0.8 ** (9 - depth), abs=1e-5)


@pytest.mark.parametrize(
    ("model", "args", "freeze", "still"),
    [
        ("vit_tiny", VIT, 1, ("backbone.embed", "backbone.blocks.0")),
        ("convnet", {"widths": [4, 4, 4]}, 2, ("backbone.blocks.0", "backbone.blocks.1")),
        ("convnet", {"widths": [4, 4, 4]}, True, ("backbone",)),
        ("convnet", {"widths": [4, 4, 4]}, False, ()),
    ],
)
def test_frozen_layers_keep_weights_and_statistics_while_the_rest_learn(model, args, freeze, still):
    state = state_of({"args": {"weight_decay": 0.1}}, model, args, freeze)
    before = weights_of(state.network)
    state.train_mode()
    images = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
    state.network(paddle.to_tensor(images)).exp().sum().backward()
    state.optimizer.set_lr(0.1)
    state.optimizer.step()
    same = {k for k, v in weights_of(state.network).items() if np.array_equal(v, before[k])}
    assert same == {name for name in before if name.startswith(still)}


def test_reading_a_training_networks_weights_costs_one_copy_of_them():
    state = state_of({}, args=VIT | {"width": 64, "depth": 12})
    paddle.assign(paddle.ones_like(state.parameters.values), state.parameters.values)
    before = psutil.Process().memory_info().rss
    weights = weights_of(state.network)
    assert psutil.Process().memory_info().rss - before < 10 * sum(
        w.nbytes for w in weights.values()
    )
    assert all((w == 1).all() for w in weights.values())


def test_a_users_optimizer_gets_the_real_parameters_and_resumes():
    whole, resumed = (state_of({"type": "paddle.optimizer:Lamb"}) for _ in range(2))
    given = [p.shape for group in whole.optimizer._param_groups for p in group["params"]]
    assert sorted(map(list, given)) == sorted(list(p.shape) for p in whole.network.parameters())
    with paddle.utils.unique_name.guard():
        moves(whole, gradient=1)
    resumed.restore(whole.snapshot())
    with paddle.utils.unique_name.guard():
        assert moves(resumed, gradient=-0.1) == moves(whole, gradient=-0.1)


def schedule(kind, warmup=0, **args):
    part = {"type": kind, "args": args, "warmup_epochs": warmup}
    return Schedule(TrainParams(lr=0.1, epochs=10, schedule=part))


def test_warm_up_and_cosine_follow_the_formula():
    lrs = [schedule("cosine", 2, min_lr=0.01).lr(t) for t in (0, 0.5, 2, 4, 6, 10)]
    quarter = 0.01 + 0.09 * (1 + math.sqrt(0.5)) / 2
    assert lrs == pytest.approx([0, 0.025, 0.1, quarter, 0.055, 0.01])


def test_multistep_cuts_at_each_milestone():
    steps = schedule("multistep", milestones=[3, 6.5], gamma=0.5)
    assert [steps.lr(t) for t in (2.9, 3, 6.4, 7)] == pytest.approx([0.1, 0.05, 0.05, 0.025])


def test_plateau_agrees_with_paddles():
    losses = [5, 4, 4.5, 4.2, 3, 3, 3.1, 3.2, 3.3, 3.4, 3.5]
    peer = paddle.optimizer.lr.ReduceOnPlateau(0.1, factor=0.5, patience=1, min_lr=0.02)
    ours = schedule("plateau", patience=1, factor=0.5, min_lr=0.02)
    by_score = schedule("plateau", patience=1, factor=0.5, min_lr=0.02, watch="select_by")
    for epoch, loss in enumerate(losses, 1):
        peer.step(loss)
        assert ours.lr(epoch, losses[:epoch]) == pytest.approx(peer())
        assert by_score.lr(epoch, (), [-x for x in losses[:epoch]]) == pytest.approx(peer())


def test_base_rate_scales_with_the_effective_batch():
    params = TrainParams(
        base_lr=5e-4, batch_size=32, accum_steps=4, processes=8, schedule={"type": "constant"}
    )
    assert Schedule(params).lr(3) == pytest.approx(2e-3)
