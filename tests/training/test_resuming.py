"""Checkpoints and run folders."""

import errno
import json
from pathlib import Path

import pytest

from trainer.commands.doctor.trial import StopAfter
from trainer.core.errors import Interrupted, UserError
from trainer.training.checkpoints import claim_run


def interrupt(run, looks):
    with pytest.raises(Interrupted):
        run.run(StopAfter(looks))
    return run


def checkpoints(run):
    return sorted(run.folder.glob("runs/*/checkpoints/0*"))


@pytest.mark.parametrize(
    "train",
    [
        {},
        {
            "optimizer": {"type": "Momentum"},
            "schedule": {"type": "plateau", "args": {"patience": 0}},
        },
        {"model": {"freeze": True}, "augment": {}},
    ],
)
def test_a_run_stopped_again_and_again_ends_with_the_same_bytes(trial, train):
    # An epoch asks 11 times: after 5 updates, then in raw and EMA validation. A stop in
    # validation is followed by another, before the optimizer has taken any new step.
    broken = trial(**train)
    for looks in (1, 4, 2, 5, 8, 3):
        interrupt(broken, looks)
    assert broken.run().outputs() == trial(**train).run().outputs()


def test_a_resume_says_from_where_and_ignores_runtime_params(trial, capsys):
    run = interrupt(trial(), 13)
    run.runtime = {"workers": 3, "log_every": 1}
    run.run()
    assert "1 epochs and 2 updates are done" in capsys.readouterr().out


def test_changed_params_or_code_start_afresh(trial, capsys, monkeypatch):
    run = interrupt(trial(), 3)
    run.train["lr"] = 0.02
    interrupt(run, 3)
    monkeypatch.setattr("trainer.training.checkpoints.code_digest", lambda: "edited")
    run.run()
    assert "Resuming" not in capsys.readouterr().out


def test_a_finished_run_is_not_resumed_and_old_checkpoints_are_thinned(trial, capsys):
    run = trial(epochs=1, runtime={"keep_runs": 2})
    for _ in range(4):
        run.run()
    assert "Resuming" not in capsys.readouterr().out
    assert [path.parents[1].name[-1] for path in checkpoints(run)] == ["3", "4"]
    assert len(list(run.folder.glob("runs/*/train.log"))) == 4


def test_finished_runs_do_not_push_out_an_unfinished_one(trial):
    run = interrupt(trial(runtime={"keep_runs": 1}), 2)
    (waiting,) = checkpoints(run)
    run.train["epochs"] = 1
    run.run().run()
    assert waiting.exists()


@pytest.mark.slow
@pytest.mark.parametrize("file", ["optimizer.safetensors", "state.json"])
@pytest.mark.parametrize("damage", ["cut", "flip", "gone"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(trial, capsys, file, damage):
    run = interrupt(trial(epochs=2), 13)
    path = checkpoints(run)[-1] / file
    data = path.read_bytes()
    flipped = data.replace(b'"position": 2', b'"position": 3')
    flipped = flipped if flipped != data else data[:-1] + bytes([data[-1] ^ 1])
    path.write_bytes(flipped if damage == "flip" else data[:100])
    if damage == "gone":
        path.unlink()
    assert run.run().outputs() == trial(epochs=2).run().outputs()
    shown = capsys.readouterr().out
    assert "is damaged" in shown
    assert "1 epochs and 0 updates are done" in shown


def test_a_full_disk_is_a_clear_error_and_keeps_the_last_checkpoint(trial, monkeypatch):
    run = interrupt(trial(), 3)
    before, write = checkpoints(run), Path.write_bytes

    def fill_up(path, data):
        if path.name == "optimizer.safetensors":
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(UserError, match=r"disk is full.*last good checkpoint is kept"):
            run.run()
    assert list(run.folder.glob("runs/*/checkpoints/*")) == before
    assert run.run().outputs() == trial().run().outputs()


def test_two_live_runs_of_one_fingerprint_get_two_folders(tmp_path):
    with claim_run(tmp_path, "abc") as first, claim_run(tmp_path, "abc", patience=0) as second:
        assert first != second
    with claim_run(tmp_path, "abc") as again:
        assert again == first


def test_resume_from_adds_epochs_as_if_they_had_been_planned(trial):
    constant = {"schedule": {"type": "constant"}}
    run = trial(epochs=2, **constant).run()
    name = str(checkpoints(run)[0].parents[1].relative_to(run.folder))
    run.train |= {"epochs": 4, "resume_from": name}
    planned = trial(epochs=4, **constant).run().outputs()
    longer = run.run().outputs()
    assert all(longer[file] == planned[file] for file in ("weights.safetensors", "history.csv"))
    run.train["batch_size"] = 4
    with pytest.raises(UserError, match=r"other train\.batch_size \(was 8\)"):
        run.run()
    run.train["resume_from"] = "runs/none"
    with pytest.raises(UserError, match="no checkpoint in runs/none"):
        run.run()


def test_checkpoints_hold_only_safetensors_and_json(trial):
    (folder,) = checkpoints(trial(epochs=1).run())
    kinds = {"model", "ema", "optimizer", "best"}
    assert {p.name for p in folder.iterdir()} == {
        "state.json",
        *(f"{k}.safetensors" for k in kinds),
    }
    assert json.loads((folder / "state.json").read_text())["format_version"] == 1
