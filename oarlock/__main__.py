"""The `oarlock` command, which is also `python -m oarlock`."""

from importlib import import_module


def main() -> None:
    import_module("oarlock._trainer.cli.main").main(prog_name="oarlock")


if __name__ == "__main__":
    main()
