"""Each CPU fast path against the Paddle kernel that it stands in for."""

import copy

import numpy as np
import paddle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from paddle import nn

from trainer.commands.doctor.trial import StopAfter
from trainer.core.errors import Interrupted
from trainer.models.backbones.vit import Attention
from trainer.models.store import load_network
from trainer.runtime.cpu_kernels import flat, onednn, onednn_layers, operators
from trainer.runtime.cpu_kernels.fast_layers import speed_up
from trainer.runtime.cpu_kernels.winograd import tiling_for

pytestmark = pytest.mark.skipif(not onednn.is_available(), reason="this Paddle has no oneDNN 3")


@pytest.fixture
def convolved(monkeypatch):
    """The shapes of the weights that took the fast convolution."""
    shapes = []

    def spy(geometry, dtype):
        shapes.append(geometry.weights)
        return tiling_for(geometry, dtype)

    monkeypatch.setattr(onednn_layers, "tiling_for", spy)
    return shapes


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def through(function, *arrays):
    """The output, then the gradients of the inputs and of any parameters."""
    inputs = [paddle.to_tensor(array, stop_gradient=False) for array in arrays]
    output = function(*inputs)
    (output * paddle.to_tensor(noise(*output.shape, seed=9))).sum().backward()
    own = function.parameters() if isinstance(function, nn.Layer) else []
    return [output.numpy(), *(t.grad.numpy() for t in [*inputs, *own] if not t.stop_gradient)]


def assert_close(found, expected, tolerance=2e-5):
    for one, other in zip(found, expected, strict=True):
        assert one.shape == other.shape
        assert np.abs(one - other).max() <= tolerance * np.abs(other).max()


def fast_copy(layer, built_in=False, fixed=False):
    """By default, as a plug-in's layers are switched."""
    fast = copy.deepcopy(layer)
    for one in fast.sublayers(include_self=True):
        if kind := onednn_layers.fast_class(one, built_in):
            one.mode, one.__class__ = onednn_layers.Mode(paddle.float32, fixed), kind
    return fast


@settings(max_examples=40, deadline=None)
@given(
    st.tuples(*(st.integers(1, most) for most in (3, 5, 5, 19, 19))),
    st.sampled_from([1, 3, 5]),
    st.sampled_from([1, 2, (1, 2)]),
    st.sampled_from([1, 2]),
)
def test_convolution_and_its_gradients_equal_paddles_at_any_size(sizes, kernel, stride, groups):
    images, before, after, height, width = sizes
    plain = nn.Conv2D(groups * before, groups * after, kernel, stride, kernel // 2, groups=groups)
    fast, maps = fast_copy(plain), noise(images, groups * before, height, width)
    assert type(fast) is not nn.Conv2D
    assert_close(through(fast, maps), through(plain, maps), 5e-5)


@pytest.mark.parametrize(("channels", "is_fast"), [(3, False), (24, False), (32, True)])
def test_a_strided_1x1_convolution_is_fast_only_on_whole_blocks(channels, is_fast, convolved):
    plain, maps = nn.Conv2D(channels, 2, 1, (1, 2)), noise(2, channels, 9, 2)
    assert_close(through(fast_copy(plain), maps), through(plain, maps))
    assert bool(convolved) == is_fast


@pytest.mark.parametrize("sides", [(1, 1), (2, 2), (3, 4), (6, 6), (7, 7), (5, 12), (1, 19)])
def test_small_maps_train_by_tiles_as_by_paddles_convolution(sides, monkeypatch):
    monkeypatch.setattr(operators, "Convolution", None)
    plain, maps = nn.Conv2D(128, 5, 3, padding=1), noise(8, 128, *sides)
    assert_close(through(fast_copy(plain), maps), through(plain, maps), 5e-5)


def test_a_plug_ins_resnet_gives_the_same_features_and_repeats_bit_for_bit(convolved):
    plain, images = paddle.vision.models.resnet18(num_classes=0), noise(8, 3, 64, 48)
    first, second = (through(fast_copy(plain), images) for _ in range(2))
    assert len(convolved) == 2 * 20
    assert all(np.array_equal(one, other) for one, other in zip(first, second, strict=True))
    assert_close(first[:1], through(plain, images)[:1], 2e-4)
    assert list(fast_copy(plain).state_dict()) == list(plain.state_dict())


@pytest.mark.parametrize("shape", [(2, 6, 7, 5), (2, 6, 6, 6)])
def test_a_plug_ins_fixed_convolution_gives_paddles_results(shape):
    plain, maps = nn.Conv2D(6, 4, 3, padding=1), paddle.to_tensor(noise(*shape))
    with paddle.no_grad():
        assert_close([fast_copy(plain, fixed=True)(maps).numpy()], [plain(maps).numpy()])


@pytest.mark.parametrize(
    "options", [{}, {"padding": [1, 0]}, {"padding": (2, 3)}, {"padding": [1, 1, 2, 2]}]
)
def test_any_even_padding_gives_paddles_results(options):
    plain, maps = nn.Conv2D(6, 4, (3, 2), **options), noise(2, 6, 7, 5)
    assert_close(through(fast_copy(plain), maps), through(plain, maps))


@pytest.mark.parametrize("frozen", ["nothing", "maps", "weight"])
def test_a_convolution_with_a_bias_trains_alike_whatever_is_frozen(frozen, convolved):
    plain = nn.Conv2D(32, 40, 3, padding=1)
    plain.bias.set_value(noise(40))
    plain.weight.stop_gradient = frozen == "weight"
    if frozen == "maps":
        plain.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    results = []
    for layer in (fast_copy(plain), plain):
        maps = paddle.to_tensor(noise(4, 32, 7, 6), stop_gradient=False)
        (layer(maps) ** 2).sum().backward()
        tensors = (maps, layer.weight, layer.bias)
        results.append([t.grad.numpy() for t in tensors if t.grad is not None])
    assert convolved
    assert_close(*results)


class Doubled(nn.Conv2D):
    def forward(self, maps):
        return 2 * super().forward(maps)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2D(64, 64, 3, padding=[1, 0, 0, 1]),
        lambda: nn.Conv2D(64, 64, 3, 2, "SAME"),
        lambda: nn.Conv2D(64, 64, 3, padding=1, dilation=2),
        lambda: nn.Conv2D(64, 64, 3, padding=1, padding_mode="reflect"),
        lambda: nn.Conv2D(8, 64, 3, padding=1, data_format="NHWC"),
        lambda: Doubled(64, 64, 3, padding=1),
        lambda: nn.MaxPool2D(3, 2, ceil_mode=True),
    ],
)
def test_unusual_layers_keep_paddles_kernels(make, convolved):
    plain, maps = make(), paddle.to_tensor(noise(8, 64, 8, 8), stop_gradient=False)
    assert np.array_equal(fast_copy(plain)(maps).numpy(), plain(maps).numpy())
    assert not convolved


def test_max_pooling_sends_a_tie_to_the_same_place():
    maps = np.maximum(noise(2, 9, 8, 3).round(), 0)
    plain = nn.MaxPool2D(3, 2, 1, data_format="NHWC")
    assert_close(through(fast_copy(plain, built_in=True), maps), through(plain, maps), 1e-6)


def test_attention_and_its_gradients_equal_the_plain_layers():
    plain, tokens = Attention(12, 3, qkv_bias=True), noise(2, 5, 12)
    fast = fast_copy(plain, built_in=True)
    assert type(fast) is not Attention
    assert_close(through(fast, tokens), through(plain, tokens))


def test_a_traced_graph_holds_only_plain_layers(convolved):
    plain = nn.Sequential(nn.Conv2D(32, 32, 3, padding=1), nn.MaxPool2D(2, 2))
    maps = paddle.to_tensor(noise(4, 32, 8, 8))
    traced = paddle.jit.to_static(fast_copy(plain), full_graph=True)
    assert np.array_equal(traced(maps).numpy(), plain(maps).numpy())
    assert not convolved


def stepped(kind, size):
    """Two groups' weights after a few steps, then the optimizer's state."""
    with paddle.utils.unique_name.guard():
        weights = [paddle.create_parameter([size], "float32") for _ in range(2)]
        groups = [
            {"params": weights[:1], "weight_decay": 0.3, "learning_rate": 0.5},
            {"params": weights[1:], "weight_decay": 0.0},
        ]
        optimizer = kind(0.0, beta1=0.8, beta2=0.9, epsilon=1e-2, parameters=groups)
        for weight in weights:
            weight.set_value(noise(size))
        for step in range(1, 5):
            optimizer.set_lr(0.1 / step)
            ((weights[0] + weights[1]) * paddle.to_tensor(noise(size, seed=step))).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
    state = {key: value.numpy() for key, value in optimizer.state_dict().items()}
    return [weight.numpy() for weight in weights], state


def test_adamw_takes_paddles_steps_and_keeps_paddles_state():
    (weights, state), (plain, plain_state) = (
        stepped(kind, 70_001) for kind in (flat.AdamW, paddle.optimizer.AdamW)
    )
    assert_close(weights, plain, 1e-6)
    assert list(state) == list(plain_state)
    assert_close(state.values(), plain_state.values(), 1e-6)


def test_threads_change_no_bit_of_adamw(monkeypatch):
    monkeypatch.setattr(flat, "_PIECE", 50)
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results.append(stepped(flat.AdamW, 5_003)[0])
    assert np.array_equal(*results)


def test_the_moving_average_and_the_norm_follow_their_formulas():
    start, goal = noise(200_003), noise(200_003, seed=1)
    values = paddle.to_tensor(start)
    flat.move_towards(values, paddle.to_tensor(goal), 0.25)
    assert_close([values.numpy()], [0.75 * start + 0.25 * goal], 1e-6)
    exact = np.linalg.norm(goal.astype(np.float64))
    assert flat.flat_norm(paddle.to_tensor(goal)).tolist() == [pytest.approx(exact, rel=1e-5)]


@pytest.mark.parametrize("more", [{}, {"processes": 2, "batch_size": 4}], ids=["one", "two"])
def test_a_run_with_the_fast_paths_off_gives_the_same_losses(trial, more):
    # With a clipping that bites.
    model, train = {"args": {"widths": [32, 32, 32]}}, {"clip_norm": 0.5, "lr": 0.001, "epochs": 2}
    fast, plain = (trial(model, fast_paths=on, **train | more).run() for on in (True, False))
    for ours, theirs in zip(fast.history(), plain.history(), strict=True):
        for key in ("train_loss", "val_loss", "ema_loss"):
            assert ours[key] == pytest.approx(theirs[key], abs=1e-3)


def test_with_the_fast_paths_off_none_is_taken_and_a_run_still_resumes(trial, monkeypatch):
    monkeypatch.setattr(onednn, "primitive", None)
    monkeypatch.setattr(flat, "as_array", None)
    monkeypatch.setattr(paddle.Tensor, "_share_buffer_to", None)
    whole, broken = trial(fast_paths=False).run(), trial(fast_paths=False)
    with pytest.raises(Interrupted):
        broken.run(StopAfter(3))
    assert broken.run().outputs() == whole.outputs()
    speed_up(load_network(whole.folder / "model")[1], fixed=True)
