"""The `oarlock` command. A subcommand's code is imported only when it is asked for."""

import importlib
import os
import sys
from typing import Any

import click

from oarlock import __version__
from oarlock._places import carried_root, code_root

# name: (the module that has a click command of that name, its line in --help)
COMMANDS = {
    "init": ("trainer.project.create", "Start a project, on the sample or on your own data."),
    "compare": ("trainer.cli.compare", "Say whether two runs really differ."),
    "predict": ("trainer.cli.predict", "Label image files with a model."),
    "score": ("trainer.cli.score", "Score a table of predictions against labels."),
    "export": ("trainer.cli.export", "Write a Paddle or ONNX model, and check it."),
    "board": ("trainer.cli.board", "Show all runs in VisualDL."),
    "doctor": ("trainer.cli.doctor", "Try this machine's device."),
    "upgrade": ("trainer.project.upgrade", "Bring the project's code up to this version."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in COMMANDS.items()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _ = COMMANDS[cmd_name]
        # What writes a project must not run on the code that it may be about to replace.
        own = module.startswith("oarlock.")
        root = carried_root() if own else code_root()
        if not own and not root.joinpath(*module.split(".")).with_suffix(".py").is_file():
            raise click.ClickException(
                f"The project in {root} has no code for `{cmd_name}`. Run `oarlock upgrade`."
            )
        sys.path.insert(0, str(root))
        from ..core.errors import plain_errors

        ctx.with_resource(plain_errors())
        command: click.Command = getattr(importlib.import_module(module), cmd_name)
        return command

    def main(self, *args: Any, **kwargs: Any) -> Any:
        os.environ.setdefault("DVC_NO_ANALYTICS", "1")
        return super().main(*args, **kwargs)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="oarlock %(version)s")
def main() -> None:
    """Train, compare and use image classifiers and attribute recognisers."""
