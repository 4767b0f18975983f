"""The progress bar."""

import io

from rich.console import Console

from trainer.core.console import progress_bar


def test_a_narrow_terminal_shows_the_count_and_all_of_a_long_note():
    bar, screen = progress_bar(), io.StringIO()
    note = " ".join(f"[red]term{number}" for number in range(20))
    bar.add_task("epoch 2/6", total=113, completed=40, note=note)
    Console(file=screen, width=60).print(bar)
    first, *rest = screen.getvalue().splitlines()
    assert "epoch 2/6" in first and "40/113" in first
    assert " ".join(rest).split() == note.split()
