# Train a linear head on frozen DINOv2 features: the best start on a CPU or with few images.
# The features are computed once and kept, unless train.augment has something random.
# The sides of model.image_size are multiples of 14.

model:
  type: auto
  pretrained: facebook/dinov2-small
  image_size: [168, 168]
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
