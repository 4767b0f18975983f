data:
  path: photos
  labels: labels.csv
  format: auto
  encoding: utf-8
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
  unknown:
  - na
  - n/a
  - '#n/a'
  - <na>
  - nan
  - 'null'
  - \n
  - '?'
  - '-1'
  slices:
  - camera
  unlabelled: null
  pixel_range: auto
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
  pretrained: null
  revision: null
  image_size:
  - 12
  - 12
  center_crop: null
  letterbox: true
  features: layers
  mean: null
  std: null
  freeze: true
train:
  seed: 0
  epochs: 3
  batch_size: 6
  accum_steps: 1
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
  distill:
    teacher: null
    weight: 1.0
    temperature: 1.0
  augment:
    resized_crop: null
    pad_crop: 0
    flip: 0.0
    rand_augment: 0
    color_jitter: 0.0
    custom: []
    erase: 0.0
    mixup: 0.0
    cutmix: 0.0
  amp:
    level: O0
    dtype: float16
    loss_scale: 65536
    dynamic_scale: true
    validation: false
    channels_last: true
  ema: 0.99
  clip_norm: null
  to_static: false
  fast_paths: true
  cpu_dtype: float32
  deterministic: true
  sync_batch_norm: false
  early_stopping: null
  metrics: {}
  select_by: auto
  resume_from: null
evaluate:
  threshold: 0.5
  tune_for: ma
  temperature: tuned
  accept:
    precision: 0.6
    confidence: 0.8
  reject: 0.2
  attributes: null
  resamples: 100
  seed: 0
  metrics: {}
  postprocess: null
  device: cpu
  batch_size: 64
  amp:
    level: O0
    dtype: float16
  cpu_dtype: float32
report:
  title: Oarlock report
  split: test
  mistakes: 2
runtime:
  workers: auto
  log_every: 20
  checkpoint_seconds: 300
  keep_runs: 5
  cache_gb: 20
  profile: false
  nodes: 1
  node_rank: 0
  master: null
