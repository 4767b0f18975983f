data:
  path: photos
  labels: labels.csv
  format: auto
  encoding: auto
  names: null
  reader: null
  image: image
  image_folder: null
  follow_links: false
  label: label
  attributes:
  - bright
  - stripe
  kinds: {}
  match_case: false
  minus_one: auto
  split:
    column: split
  bad_rows: stop
  duplicates: keep
  rare_classes:
    below: 5
    action: keep
  pack:
    size: 256
    format: raw
    quality: 90
model:
  type: convnet
  args:
    widths:
    - 4
    - 4
    dropout: 0.2
  pretrained: null
  revision: null
  image_size:
  - 12
  - 8
  center_crop: null
  mean: null
  std: null
  freeze: false
train:
  seed: 0
  epochs: 3
  batch_size: 8
  accum_steps: 2
  device: cpu
  processes: 1
  threads: 1
  lr: 0.03
  base_lr: null
  optimizer:
    type: AdamW
    args:
      weight_decay: 0.05
    backbone_lr_scale: 1.0
    layer_decay: 1.0
  schedule:
    type: cosine
    args: {}
    warmup_epochs: 0.5
  loss:
    label:
      type: cross_entropy
      args: {}
      weight: 1.0
      smoothing: 0.1
    binary:
      type: bce
      args: {}
      weight: 1.0
      smoothing: 0.0
    many_valued:
      type: cross_entropy
      args: {}
      weight: 1.0
      smoothing: 0.0
    aux: {}
  augment:
    resized_crop: 0.8
    flip: 0.5
    color_jitter: 0.1
    erase: 0.1
  amp:
    level: O0
    dtype: float16
    loss_scale: 65536
    dynamic_scale: true
    validation: false
  ema: 0.9
  clip_norm: 5.0
  to_static: false
  deterministic: true
  sync_batch_norm: false
  early_stopping: null
  metrics: {}
  select_by: auto
  resume_from: null
evaluate:
  threshold: tuned
  tune_for: ma
  temperature: 1.5
  attributes: null
  resamples: 100
  seed: 0
  metrics: {}
  postprocess: null
  device: auto
  batch_size: 64
  amp:
    level: O0
    dtype: float16
report:
  title: Oarlock report
  split: test
  mistakes: 24
runtime:
  workers: auto
  log_every: 20
  checkpoint_seconds: 300
  keep_runs: 5
  profile: false
  nodes: 1
  node_rank: 0
  master: null
