# Teach a small, fast ResNet-18 from an earlier model, on labelled and unlabelled photos.
# `oarlock recipe distill` makes the current release the teacher.

model:
  type: auto
  pretrained: timm/resnet18.a1_in1k
  image_size: [96, 96]

train:
  epochs: 5
  batch_size: 32
  lr: 0.005
  optimizer: {args: {weight_decay: 0.05}, backbone_lr_scale: 0.8, layer_decay: 0.8}
  schedule: {warmup_epochs: 0.3}
  loss:
    label: {smoothing: 0.1}
  augment: {resized_crop: 0.7, flip: auto}
  ema: 0.99
  distill: {teacher: data/weights/teacher}
