"""`oarlock rank`."""

import click


@click.command("rank", short_help="List the experiments, best first on val.")
@click.argument("pattern", required=False)
@click.option("--by", metavar="SCORE", help="Such as map. Without it: the mean of acc1 and ma.")
@click.option("--fetch", is_flag=True, help="Read what the cache lacks from DVC's remote.")
def rank(pattern: str | None, by: str | None, fetch: bool) -> None:
    """List the experiments best first on val, pooling those that differ only in train.seed.

    PATTERN chooses them, as in 'lr-*' or a,b,c. Without it: HEAD and its experiments.
    No test score is shown, so that test stays fit to confirm the winner.
    """
    from ..compare.ranking import describe_ranking, load_runs, rank_runs
    from ..compare.store import open_store

    with open_store(fetch) as store:
        runs, head, skipped = load_runs(store, pattern)
    click.echo(describe_ranking(rank_runs(runs, by), head, skipped))
