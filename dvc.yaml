stages:
  # DVC's run cache ignores every param named size or nfiles, such as data.pack.size. This stage
  # copies those into files that the others depend on. `persist` keeps it out of that cache itself.
  params:
    cmd: python -m stages.params
    deps: [stages/params.py]
    params: [data, model, train, evaluate]
    outs:
      - artifacts/params: {persist: true}

  prepare:
    cmd: python -m stages.prepare
    deps:
      - ${data.path}
      - artifacts/params/prepare.json
      - stages/prepare.py
      - trainer/commands/stage.py
      - trainer/core
      - trainer/data/images
      - trainer/data/pack.py
      - trainer/ingest
      - plugins/prepare
      - curation
    params: [data]
    outs: [artifacts/data]
    metrics:
      - metrics/data.json: {cache: false}

  train:
    cmd: python -m stages.train
    deps:
      - artifacts/data
      - data/weights
      - artifacts/params/train.json
      - stages/train.py
      - trainer/commands/stage.py
      - trainer/core
      - trainer/models
      - trainer/runtime
      - trainer/metrics
      - trainer/data
      - trainer/inference
      - trainer/training
      - plugins/train
    params: [model, train]
    outs: [artifacts/model]
    metrics:
      - metrics/train.json: {cache: false}
    plots:
      - metrics/plots/history.csv: {cache: false, x: epoch, y: val_score, title: Score on val}

  evaluate:
    cmd: python -m stages.evaluate
    deps:
      - artifacts/data
      - artifacts/model
      - artifacts/params/evaluate.json
      - stages/evaluate.py
      - trainer/commands/stage.py
      - trainer/core
      - trainer/models
      - trainer/runtime
      - trainer/metrics
      - trainer/data
      - trainer/inference
      - trainer/evaluation
      - plugins/train
      - plugins/evaluate
    params: [evaluate]
    outs: [artifacts/eval, artifacts/release]
    metrics:
      - metrics/eval.json: {cache: false}
    plots:
      - metrics/plots/confusion.csv: {cache: false, template: stages/confusion.vl.json}

  report:
    cmd: python -m stages.report
    deps:
      - artifacts/data
      - artifacts/model
      - artifacts/eval
      - metrics/data.json
      - metrics/train.json
      - metrics/eval.json
      - metrics/plots/history.csv
      - stages/report.py
      - trainer/commands/stage.py
      - trainer/core
      - trainer/data/pack.py
      - trainer/metrics
      - trainer/report
      - plugins/report
    params: [data, evaluate, report]
    outs:
      - artifacts/report
      - metrics/summary.md: {cache: false}

plots:
  - loss:
      title: Loss
      x: epoch
      y: {metrics/plots/history.csv: [train_loss, val_loss]}
      y_label: loss

artifacts:
  release:
    path: artifacts/release
    type: model
    desc: The model to ship, with its thresholds.
