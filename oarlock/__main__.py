"""`python -m oarlock` is the `oarlock` command."""

from trainer.cli.main import main

main(prog_name="oarlock")
