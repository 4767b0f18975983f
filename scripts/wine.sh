#!/usr/bin/env bash
# Oarlock on the Windows builds of Python, Paddle and DVC, under Wine.
#
#   scripts/wine.sh FOLDER                   the pipeline, then the tests
#   scripts/wine.sh FOLDER pipeline
#   scripts/wine.sh FOLDER tests [ARGUMENTS FOR PYTEST]
#
# Run it in the development environment. It needs micromamba, and Debian's wine, wine64 and
# gcc-mingw-w64-x86-64. FOLDER gets the Windows environment, and is reused.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1" && work=$(cd "$1" && pwd)
env=$work/python
export LC_ALL=C.UTF-8 WINEPREFIX=$work/wine WINEDEBUG=-all DVC_NO_ANALYTICS=1
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml="
export WINEPATH="Z:$env;Z:$env/Library/bin"
unset PYTHONPATH

windows() { wine "$env/python.exe" "$@" </dev/null 2>&1 | cat; }
linux() { PYTHONPATH=$root python "$@"; }

set_up() {
    CONDA_OVERRIDE_WIN=10 micromamba create -qy -p "$env" --platform win-64 -c conda-forge python=3.11
    wine winecfg -v win10
    # Wheels built with Rust call this one function, which Wine 8 lacks.
    x86_64-w64-mingw32-gcc -shared -o "$env/bcryptprimitives.dll" -xc - -ladvapi32 <<'C'
unsigned char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *to, unsigned long n) { return SystemFunction036(to, n); }
C
}

install() {
    rm -rf "$work/dist"
    uv build --quiet --wheel --out-dir "$work/dist" "$root"
    uv pip install --quiet --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
        --target "$env/Lib/site-packages" --reinstall-package oarlock -c "$root/constraints.txt" \
        "$(echo "$work"/dist/*.whl)[cpu,onnx,heic]" grimp hypothesis playwright pytest scikit-learn
}

# A twentieth of the sample, since Wine is slow with files. Git for Windows is not at hand, and DVC
# needs none, so Linux writes the project and commits.
new_project() {
    rm -rf "$1"
    linux -m oarlock init "$1" >/dev/null
    cd "$1"
    linux -c '
import pyarrow.parquet as pq
table = pq.read_table("data/sample/labels.parquet")
pq.write_table(table.take(list(range(0, len(table), 20))), "data/sample/labels.parquet")'
    sed -i -E 's/^(  args:) \{\} /\1 {widths: [8, 16]}/; s/^(  batch_size:) 64/\1 16/' params.yaml
}

# Run evaluate on system $1, on the other one's pack and model: the scores must be the other's.
evaluate_again() {
    mv metrics/eval.json other.json
    "$1" -m stages.evaluate
    linux -c '
import json
ours, other = (json.load(open(name))["test"] for name in ("metrics/eval.json", "other.json"))
assert ours["acc1"] > 50 and all(abs(ours[key] - other[key]) < 0.1 for key in ("acc1", "ma"))'
}

pipeline() (
    set -x
    new_project "$work/my project"
    windows -m dvc repro
    git add --all && git commit --quiet --message "First run"
    linux -m dvc status --quiet # Linux finds nothing stale in what Windows recorded

    mv artifacts/model artifacts/unbroken && rm -r runs
    windows -c '
import pathlib, subprocess, sys, time
stage = subprocess.Popen([sys.executable, "-m", "stages.train"])
while stage.poll() is None and not any(pathlib.Path("runs").glob("*/checkpoints/[0-9]*")):
    time.sleep(0.05)
stage.kill()'
    test ! -e artifacts/model
    windows -m dvc repro --force --single-item train | grep "Resuming from"
    diff -r artifacts/model artifacts/unbroken && rm -r artifacts/unbroken

    windows -m dvc exp run --name slow -S train.lr=0.003
    windows -m oarlock compare HEAD slow

    linux -c '
import pathlib, pyarrow.parquet as pq
folder = pathlib.Path("my 照片")
folder.mkdir()
for n, row in enumerate(pq.read_table("data/sample/labels.parquet").slice(0, 5).to_pylist()):
    (folder / f"鞋 {n}.png").write_bytes(row["image"]["bytes"])'
    windows -m oarlock predict artifacts/release "my 照片" --out "表 windows.csv"
    linux -m oarlock predict artifacts/release "my 照片" --out "表 linux.csv"
    test "$(grep -c "my 照片/鞋 " "表 windows.csv")" = 5
    diff <(cut -d, -f1,2 "表 windows.csv") <(cut -d, -f1,2 "表 linux.csv")
    evaluate_again linux

    new_project "$work/from linux"
    linux -m dvc repro --quiet evaluate >/dev/null
    diff -r artifacts/data "$work/my project/artifacts/data"
    evaluate_again windows
    echo "== the pipeline passed under Wine"
)

tests() (
    cd "$root"
    rm -f "$work/tests.xml"
    windows -m pytest -q -p tests.support.one_process -o cache_dir="Z:$work/pytest" \
        --junit-xml "Z:$work/tests.xml" "$@"
    test -e "$work/tests.xml" # Wine can give status 0 for a process that crashed
)

[ -e "$env/bcryptprimitives.dll" ] || set_up
install
case ${2:-all} in
all) pipeline; tests ;;
pipeline) pipeline ;;
tests) tests "${@:3}" ;;
*) echo "Error: write pipeline or tests, not '$2'." >&2; exit 2 ;;
esac
