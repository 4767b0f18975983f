"""The `oarlock` command. A subcommand's code is imported only when it is asked for."""

import importlib

import click

from ..core.errors import plain_errors
from ..core.paths import ROOT
from ..core.process import own_the_process
from ..version import __version__

# Each is the click command of that name, in the module of that name here.
COMMANDS = {
    "First model": {
        "init": "Start a project, on the sample or on your own data.",
        "doctor": "Try this machine's device.",
    },
    "Fix the labels": {
        "label": "Label photos and check labels, on a page.",
        "review": "Find the labels that are most likely wrong.",
        "pin": "Write the split down, so that no image moves.",
    },
    "Try ideas": {
        "recipe": "Switch params.yaml to a recipe.",
        "tune": "Search for the best model in a time budget.",
        "board": "Show all runs in VisualDL.",
    },
    "Decide": {
        "rank": "List the experiments, best first on val.",
        "compare": "Say whether two runs really differ.",
    },
    "Ship": {
        "export": "Write a Paddle or ONNX model, and check it.",
        "predict": "Label image files with a model or an export.",
        "serve": "Answer requests over HTTP.",
        "score": "Score a table of predictions against labels.",
        "explain": "Show where a model looked.",
    },
    "Keep up": {
        "drift": "Say whether new photos still resemble val.",
        "upgrade": "Move the project to the installed version.",
    },
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl(list(commands.items()))
        formatter.write(f"\nThe manual is in {ROOT / 'docs'}\n")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        own_the_process()
        module = importlib.import_module(f".{cmd_name}", __package__)
        command: click.Command = getattr(module, cmd_name)
        return command

    @plain_errors()
    def invoke(self, ctx: click.Context) -> object:
        return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="oarlock %(version)s")
def main() -> None:
    """Train, compare and use image classifiers and attribute recognisers."""
