# Train a small network from scratch. It downloads nothing, and params.yaml starts with it.
# A recipe gives the `model` and `train` keys that differ from the defaults in docs/params.md.

train:
  lr: 0.01
  optimizer: {args: {weight_decay: 0.05}}
  schedule: {warmup_epochs: 0.5}
  loss:
    label: {smoothing: 0.1}
  augment: {flip: auto}
  ema: 0.99
