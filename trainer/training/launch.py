"""Starting a run: in this process, or in supervised ones. Importing it loads no Paddle."""

import json

from pydantic import TypeAdapter

from ..core.errors import UserError
from ..models.hub import fetch
from ..runtime.startup import load_paddle
from ..runtime.stopping import StopRequest
from ..runtime.workers import supervise, working
from .job import Job


def run_job(job: Job, stop: StopRequest | None = None) -> float | None:
    """In one process, it gives the seconds that the last epoch's updates took."""
    if job.train.processes % job.runtime.nodes:
        raise UserError(
            f"params.yaml: train.processes: it counts the processes of all machines, so it must "
            f"be a multiple of runtime.nodes, {job.runtime.nodes}."
        )
    if job.train.processes > 1:
        if job.model.pretrained and not job.model.local_weights:
            fetch(job.model.pretrained, job.model.revision)  # downloads once, for all processes
        payload = json.dumps(TypeAdapter(Job).dump_python(job), default=str)
        supervise(__name__, payload, job.local_processes, job.runtime)
        return None
    stop = stop or StopRequest()
    load_paddle(job.threads)
    from ..runtime.process_group import ProcessGroup
    from ..runtime.reservation import using_free_device
    from .train import train

    with using_free_device(job.train.device, "train.device"):
        return train(job, ProcessGroup(), stop)


if __name__ == "__main__":  # as one of several processes, which the supervisor starts by this name
    with working() as assignment:
        given = TypeAdapter(Job).validate_python(json.loads(assignment.payload))
        load_paddle(given.threads)
        from ..runtime.process_group import join_group
        from .train import train

        with join_group(given.train.device, assignment) as group:
            train(given, group, assignment.stop)
