"""One of several training processes. The supervisor starts it."""

from ..distributed.worker import Assignment, working
from ..runtime.startup import load_paddle
from .job import Job


def main(assignment: Assignment) -> None:
    job = Job.from_json(assignment.payload)
    load_paddle(job.threads)
    from ..distributed.join import join_group
    from .train import train

    with join_group(job.train.device, assignment) as group:
        train(job, group, assignment.stop)


if __name__ == "__main__":
    with working() as given:
        main(given)
