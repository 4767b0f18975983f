"""`python -m oarlock` is the `oarlock` command."""

from oarlock._cli import main

main()
