"""The `oarlock` command. Scripts that pip wrote for an editable clone import it by this name."""

from importlib import import_module


def main() -> None:
    import_module("oarlock._trainer.commands.main").main(prog_name="oarlock")
