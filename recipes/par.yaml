# Pedestrian attributes, with the baseline of Jia et al. 2021, "Rethinking of Pedestrian Attribute
# Recognition". Unpack PA-100K's annotation.mat and its images into one folder, and run
# `oarlock init DIR --data FOLDER --recipe par`. The paper starts from torchvision's weights: for
# those, set model.pretrained to timm/resnet50.tv_in1k, and model.revision to null.
# To compare mA with a paper's, set evaluate.threshold to tuned.

data:
  pack: {format: jpeg, quality: 95}   # for `oarlock init --data`

model:
  type: auto
  pretrained: timm/resnet50.a1_in1k
  image_size: [256, 192]

train:
  epochs: 30
  lr: 0.0001
  optimizer: {type: Adam, args: {weight_decay: 0.0005}}
  schedule: {type: plateau, args: {patience: 4, factor: 0.1, watch: loss}, warmup_epochs: 0}
  loss:
    label: {smoothing: 0.1}
    binary: {type: weighted_bce}
  augment: {pad_crop: 10, flip: auto}
  ema: 0.9998
  clip_norm: 10
