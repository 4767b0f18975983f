model:
  type: convnet
  args:
    widths:
    - 4
    - 4
  pretrained: null
  revision: null
  image_size:
  - 24
  - 16
  center_crop: null
  letterbox: false
  interpolation: bicubic
  features: queries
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
  lr: 0.1
  base_lr: null
  optimizer:
    type: AdamW
    args: {}
    backbone_lr_scale: 1.0
    layer_decay: 1.0
  schedule:
    type: cosine
    args: {}
    warmup_epochs: 0.0
  loss:
    label:
      type: cross_entropy
      args: {}
      weight: 1.0
      smoothing: 0.0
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
    rand_augment: 0.0
    color_jitter: 0.0
    custom: []
    erase: 0.0
    mixup: 0.0
    cutmix: 0.0
  amp:
    level: O0
    dtype: float16
    loss_scale: 65536.0
    dynamic_scale: true
    validation: false
    channels_last: true
  ema: null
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
