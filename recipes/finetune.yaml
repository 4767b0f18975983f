# Fine-tune a pretrained ResNet-18: a few epochs, on a CPU or a GPU.
# Raise model.image_size to what your images and your patience allow.

model:
  type: auto
  pretrained: timm/resnet18.a1_in1k
  image_size: [64, 64]

train:
  epochs: 3
  batch_size: 32
  lr: 0.005
  optimizer: {args: {weight_decay: 0.05}, backbone_lr_scale: 0.8, layer_decay: 0.8}
  schedule: {warmup_epochs: 0.3}
  loss:
    label: {smoothing: 0.1}
  augment: {resized_crop: 0.7, flip: auto}
  ema: 0.99
