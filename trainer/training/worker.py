"""One of several training processes. The supervisor starts it."""

from trainer.runtime.startup import load_paddle
from trainer.runtime.worker import Assignment, working
from trainer.training.job import Job


def main(assignment: Assignment) -> None:
    job = Job.from_json(assignment.payload)
    load_paddle(job.threads)
    from trainer.runtime.joining import join_team
    from trainer.training.train import train

    with join_team(job.train.device, assignment) as team:
        train(job, team, assignment.stop)


if __name__ == "__main__":
    with working() as given:
        main(given)
