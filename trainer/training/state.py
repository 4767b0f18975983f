"""Everything that a resume needs."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import paddle
from paddle.nn import Layer

from ..core.errors import UserError, listed
from ..models.heads import Standardizer
from ..models.network import Network
from ..models.store import weights_of
from ..models.tensors import Tensors
from ..runtime.device import upload
from ..runtime.precision import LossScaler
from .checkpoints import Snapshot
from .config import TrainParams
from .optimizer import build_optimizer, group_parameters
from .parameters import Ema, FlatParameters, Parameters


@dataclass(frozen=True)
class Progress:
    """The part of the state that is not tensors. Only `fit` moves it on.

    The data position and all random state follow from the seed, `epoch`, `position` and `update`;
    the learning rate, from those and `history`.
    """

    epoch: int = 0  # finished epochs
    position: int = 0  # updates done in the current epoch
    update: int = 0  # updates done in all, skipped ones included
    skipped: int = 0  # by the loss scaler
    skipped_in_a_row: int = 0
    history: list[dict[str, float]] = field(default_factory=list)  # a row for each epoch
    best: dict[str, Any] | None = None  # its epoch, weights (raw or ema) and val metrics

    @property
    def stale_epochs(self) -> int:
        """Epochs since the best one."""
        return self.epoch - self.best["epoch"] if self.best else 0

    def after_update(self, skipped: bool) -> "Progress":
        moved = replace(self, update=self.update + 1, position=self.position + 1)
        in_a_row = self.skipped_in_a_row + 1 if skipped else 0
        return replace(moved, skipped=self.skipped + skipped, skipped_in_a_row=in_a_row)

    def after_epoch(self, row: dict[str, float], best: dict[str, Any] | None) -> "Progress":
        history = [*self.history, row]
        return replace(self, epoch=self.epoch + 1, position=0, history=history, best=best)


class TrainState:
    def __init__(self, network: Network, params: TrainParams, frozen: list[Layer]) -> None:
        """`frozen` layers keep their weights and their statistics."""
        frozen = [*frozen, *(one for one in network.sublayers() if isinstance(one, Standardizer))]
        self.network, self._frozen = network, frozen
        fixed = {id(tensor) for layer in frozen for tensor in layer.state_dict().values()}
        for parameter in network.parameters():
            if id(parameter) in fixed:
                parameter.stop_gradient = True
        groups = group_parameters(network, params.optimizer)
        # A layer that goes by two names is in `state_dict` twice.
        others = {id(t): (name, t) for name, t in network.state_dict().items() if t.stop_gradient}
        buffers = dict(named for key, named in others.items() if key not in fixed)
        statistics = {name: t for name, t in buffers.items() if t.dtype == paddle.float32}
        self._constants = {name: t.numpy() for name, t in buffers.items() if name not in statistics}
        kind = FlatParameters if params.fast_paths else Parameters
        self.parameters = kind(list(groups.values()), statistics)
        self.groups = [list(members) for members in groups.values()]
        self.optimizer = build_optimizer(params.optimizer, groups, self.parameters)
        self.scaler = LossScaler(params.amp)
        self.ema = Ema(self.parameters, params.ema) if params.ema else None
        self.best: Tensors = {}
        self._restored_moments: Tensors = {}
        self.progress = Progress()
        self.epoch_sums: dict[str, list[float]] = {}  # the meter's

    def train_mode(self) -> None:
        self.network.train()
        for layer in self._frozen:
            for part in layer.sublayers(include_self=True):
                part.training = False  # `eval()` would also switch Paddle's global mode

    def keep_as_best(self, averaged: bool) -> None:
        flat = self.ema.values if self.ema and averaged else self.parameters.read()
        self.best = self.parameters.split(flat)

    def chosen_weights(self) -> Tensors:
        """Put the best weights, if there are any, into the network, and give all of its own."""
        if self.best:
            self.parameters.write(upload(self.parameters.join(self.best)))
        return weights_of(self.network)

    def snapshot(self, **notes: Any) -> Snapshot:
        """`notes` are stored with it, for whoever resumes."""
        now = self.network.state_dict() if self._constants else {}
        if changed := [n for n, was in self._constants.items() if (now[n].numpy() != was).any()]:
            raise UserError(
                f"The backbone changes {listed(changed)} as it trains. Make that float32: "
                "checkpoints and EMA hold no other kind of changing buffer."
            )
        moments = {key: value.numpy() for key, value in self.optimizer.state_dict().items()}
        if moments:
            self._restored_moments = {}
        tensors = {
            "model": self.parameters.split(self.parameters.read()),
            # Until its first step, Paddle 2.6's optimizer does not give back what it was given.
            "optimizer": moments or self._restored_moments,
            "ema": self.parameters.split(self.ema.values) if self.ema else {},
            "best": self.best,
        }
        about = {
            "progress": asdict(self.progress) | {"sums": dict(self.epoch_sums)},
            "scaler": self.scaler.state(),
            "groups": self.groups,
        }
        return Snapshot(about | notes, {kind: group for kind, group in tensors.items() if group})

    def restore(self, snapshot: Snapshot) -> None:
        tensors = snapshot.tensors
        if snapshot.about["groups"] != self.groups:
            raise UserError(
                "train.resume_from: that run grouped its parameters differently. Put back its "
                "train.optimizer settings."
            )
        self.parameters.write(upload(self.parameters.join(tensors["model"])))
        if self.ema:
            self.ema.values = upload(self.parameters.join(tensors.get("ema", tensors["model"])))
        self._restored_moments = tensors.get("optimizer", {})
        moments = {key: paddle.to_tensor(value) for key, value in self._restored_moments.items()}
        self.optimizer.set_state_dict(moments)
        self.scaler.restore(snapshot.about["scaler"])
        self.best = tensors.get("best", {})
        progress = dict(snapshot.about["progress"])
        self.epoch_sums = dict(progress.pop("sums"))
        self.progress = Progress(**progress)
