"""The model that a run starts from."""

from ..cpu_kernels.fast_layers import speed_up
from ..distributed.sync_batch_norm import syncs_batch_norm
from ..models.card import Card
from ..models.network import Network
from ..models.preprocessing import Preprocessing
from ..models.pretrained.find import find_pretrained
from ..models.store import start_network
from ..pack.reader import Pack
from ..runtime.compiling import check_compilable
from ..runtime.device import set_repeatable
from ..runtime.precision import uses_amp
from .job import Job
from .probe import add_rival, is_standardized


def start_model(job: Job, pack: Pack) -> tuple[Card, Network]:
    """The network as training begins, set up for the current device."""
    params = job.train
    set_repeatable(params.deterministic)
    if params.to_static:
        check_compilable(params.amp, syncs_batch_norm(params.sync_batch_norm, params.processes))
    pretrained, model = find_pretrained(job.model), job.model
    height, width = model.image_size
    preprocessing = Preprocessing(height, width, model.center_crop, letterbox=model.letterbox)
    card = Card(
        pretrained.architecture,
        pack.space,
        preprocessing,
        pack.settings,
        pretrained.origin,
        model.freeze is True,
        features="last" if model.features == "last" else "layers",
        standardized=is_standardized(model, params),
    )
    network = start_network(card, pretrained, params.seed)
    if model.features == "auto" and len(pack.rows("val")):
        add_rival(network)
    network.fast_paths, network.cpu_dtype = params.fast_paths, params.cpu_dtype
    if params.amp.channels_last and uses_amp(params.amp):
        network.prefer_channels_last(params.deterministic)
    if not params.to_static:
        speed_up(network, fixed=card.frozen)
    return card, network
