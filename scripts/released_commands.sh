#!/usr/bin/env bash
# scripts/released_commands.sh FOLDER: the commands and examples in the first release's README and
# docs, with today's code: on a project that the release wrote, before and after its upgrade, and on
# a new one. Run it in the development environment, before a release. FOLDER must be new.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir "$1" && work=$(cd "$1" && pwd)
mkdir "$work/release" && git -C "$root" archive c418eea | tar -xC "$work/release"
export PYTHONPATH=$root DVC_NO_ANALYTICS=1 DVC_SITE_CACHE_DIR=$work/dvc
export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@localhost}
oarlock() { python -m oarlock "$@"; }
commit() { git add --all && git commit --quiet --allow-empty --message "$1"; }

# example PAGE LANGUAGE N: that page's Nth block in that language.
example() {
    awk -v start='```'"$2" -v wanted="$3" \
        '/^```$/ { on = 0 } on; $0 == start { on = ++count == wanted }' "$work/release/docs/$1.md"
}

# Lay the YAML on standard input over params.yaml.
set_params() {
    (cd "$root" && python -c '
import pathlib, sys
from trainer.core.yaml12 import dump_yaml, load_yaml, read_yaml
file = pathlib.Path(sys.argv[1])
params = read_yaml(file)
for section, values in load_yaml(sys.stdin.read(), "the example").items():
    params[section] |= values
file.write_text(dump_yaml(params))' "$OLDPWD/params.yaml")
}

first_runs() {
    echo "train: {epochs: 2}" | set_params
    dvc repro prepare
    dvc repro
    commit "First run"
    dvc exp run -n low-lr -S train.lr=0.003
    dvc exp show --only-changed --drop '.*' --keep 'Experiment|train.lr|test.acc1|test.ma$'
    dvc metrics diff --targets metrics/eval.json
    dvc plots diff
    dvc plots show
}

use_the_model() {
    oarlock compare HEAD low-lr
    cp -r "$work/photos" "$work/photos/labels.csv" .
    cp "$work"/pets/*.jpg photos
    oarlock predict artifacts/release photos --out predictions.csv
    oarlock predict artifacts/release photos --all-classes --device cpu --batch-size 4 --out all.jsonl
    example predict python 1 | python - | tail -n 1 | grep jpg
    oarlock score labels.csv predictions.csv
    oarlock export artifacts/release --format onnx --out deploy
    oarlock export artifacts/release --format paddle --out deploy-paddle
    example predict python 2 | python -
    git reset --quiet --hard && git clean -dfq
}

experiments() {
    dvc exp run -n base
    dvc exp run -S evaluate.threshold=tuned -S evaluate.temperature=tuned
    git reset --quiet --hard
    dvc exp run --queue -S 'train.lr=0.003,0.03'
    dvc exp run --run-all --jobs 2
    test "$(dvc queue status | grep -c Success)" = 2
    dvc checkout
    dvc remote add -d store "$PWD-store"
    git commit -am "Add a remote"
    dvc push
    dvc pull
    dvc status --quiet
}

own_parts() {
    example extending python 1 >plugins/train/mine.py
    example extending yaml 1 | set_params
    dvc repro
    oarlock compare base workspace
    example data python 1 >plugins/prepare/by_name.py
    cp -r "$work/pets" data/pets
    example data yaml 1 | set_params
    echo "data: {label: label, image: image, split: {column: null}}" | set_params
    dvc repro prepare
}

cd "$root"
python -c '
import pathlib, sys
from PIL import Image
from trainer.doctor.trial import make_photos
work = pathlib.Path(sys.argv[1])
make_photos(work / "photos")
(work / "pets").mkdir()
for n in range(30):
    Image.open(work / f"photos/{n}.png").save(work / "pets" / (("cat", "dog", "eel")[n % 3] + f"_{n}.jpg"))
' "$work"
set -x

cd "$work"
PYTHONPATH=$work/release oarlock init old --data photos
cd old
PYTHONPATH=$work/release first_runs
use_the_model
oarlock upgrade --dry-run
oarlock upgrade
dvc repro
commit "Upgrade"
oarlock compare low-lr HEAD
experiments
own_parts

cd "$work"
oarlock init new --data photos --minutes 0.5
cd new
first_runs
use_the_model
experiments
oarlock recipe convnet # init now picks DINOv2's weights, which fit no backbone of one's own
own_parts
echo "== the first release's commands passed"
