# The probe on DINOv2-base, for when there is more time. The model is four times the size.
# The features are computed once and kept, unless train.augment has something random.

model:
  type: auto
  pretrained: facebook/dinov2-base
  image_size: [126, 126]
  features: auto
  freeze: true

train:
  epochs: 20
  batch_size: 128
  lr: 0.1
  optimizer: {type: Adam, args: {weight_decay: auto}}
  schedule: {warmup_epochs: 1}
  loss:
    label: {smoothing: 0.0}
  augment: {flip: 0.0}
  ema: null
