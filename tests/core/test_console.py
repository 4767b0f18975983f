"""Printed commands, and the progress bar."""

import io
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from tests.support.projects import ROOT
from trainer.core.console import progress_bar, shell_words
from trainer.core.errors import explain


@given(st.lists(st.text("a ,*'\"$`\\!&;照~#{}", max_size=4), min_size=1, max_size=20))
@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_a_shell_reads_printed_words_as_they_were(words):
    script = f"printf '%s\\n' {shell_words(*words)}"
    assert subprocess.check_output(["bash", "-c", script]).decode().splitlines() == words


def test_ordinary_words_get_quotes_that_cmd_knows():
    assert shell_words("cd", "my photos", "lr-*", "照片") == 'cd "my photos" "lr-*" 照片'


def test_without_paddle_the_gpu_build_is_named_by_the_makefiles_rule():
    message = explain(ModuleNotFoundError(name="paddle"))
    rule = re.findall(r'>= (\d+) \? "(cu\d+)"(?: : "(cu\d+)")?', (ROOT / "Makefile").read_text())
    assert all(f"{build} from {least}.0" in message for least, build, _ in rule)
    assert f"else {rule[-1][2]}" in message


def test_a_narrow_terminal_shows_the_count_and_all_of_a_long_note():
    bar, screen = progress_bar(), io.StringIO()
    note = " ".join(f"[red]term{number}" for number in range(20))
    bar.add_task("epoch 2/6", total=113, completed=40, note=note)
    Console(file=screen, width=60).print(bar)
    first, *rest = screen.getvalue().splitlines()
    assert "epoch 2/6" in first and "40/113" in first
    assert " ".join(rest).split() == note.split()
