"""Starting a run: in this process, or in supervised ones. Importing it loads no Paddle."""

from ..core.errors import UserError
from ..distributed.supervisor import supervise
from ..models.pretrained.hub import fetch
from ..runtime.startup import load_paddle
from ..runtime.stopping import StopRequest
from .job import Job


def run_job(job: Job, stop: StopRequest | None = None) -> None:
    if job.train.processes % job.runtime.nodes:
        raise UserError(
            f"params.yaml: train.processes: it counts the processes of all machines, so it must "
            f"be a multiple of runtime.nodes, {job.runtime.nodes}."
        )
    if job.train.processes > 1:
        if job.model.pretrained and not job.model.local_weights:
            fetch(job.model.pretrained, job.model.revision)  # downloads once, for all processes
        supervise(f"{__package__}.worker", job.to_json(), job.local_processes, job.runtime)
        return
    stop = stop or StopRequest()
    load_paddle(job.threads)
    from ..runtime.process_group import ProcessGroup
    from ..runtime.reservation import using_free_device
    from .train import train

    with using_free_device(job.train.device, "train.device"):
        train(job, ProcessGroup(), stop)
