"""`python -m oarlock` is the `oarlock` command."""

from oarlock._cli import main

main(prog_name="oarlock")
