import paddle
import pytest


@pytest.fixture(autouse=True)
def on_the_cpu():
    before = paddle.get_device()
    paddle.set_device("cpu")
    paddle.seed(0)
    yield
    paddle.set_device(before)
