from tests.support.projects import run
from trainer.core.files import files_under
from trainer.core.yaml12 import read_yaml


def test_a_clone_that_converts_line_ends_gets_each_dependency_unchanged(tmp_path):
    run(tmp_path, "oarlock", "init", "p")
    run(tmp_path, "git", "clone", "-q", "-c", "core.autocrlf=true", "p", "q")
    assert b"\r\n" in (tmp_path / "q/params.yaml").read_bytes()
    stages = read_yaml(tmp_path / "q/dvc.yaml")["stages"].values()
    deps = ["data/sample", *(dep for stage in stages for dep in stage["deps"])]
    files = [file for dep in deps for file in files_under(tmp_path / "p" / dep)]
    assert len(files) > 10
    for file in files:
        assert (tmp_path / "q" / file.relative_to(tmp_path / "p")).read_bytes() == file.read_bytes()
