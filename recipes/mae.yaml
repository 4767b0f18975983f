# Fine-tune ViT-B/16 with the settings of He et al. 2021, "Masked Autoencoders Are Scalable Vision
# Learners". It is meant for GPUs and many images. The paper starts from MAE's own weights: for
# those, set model.pretrained to facebook/vit-mae-base, and model.revision to null.

data:
  pack: {format: jpeg}      # for `oarlock init --data`

model:
  type: auto
  args: {pool: mean, drop_path: 0.1}
  pretrained: google/vit-base-patch16-224
  image_size: [224, 224]
  center_crop: 0.875

train:
  epochs: 100
  batch_size: 32
  accum_steps: 32
  lr: null
  base_lr: 0.0005
  optimizer: {args: {weight_decay: 0.05}, layer_decay: 0.65}
  schedule: {args: {min_lr: 1.0e-06}, warmup_epochs: 5}
  loss:
    label: {smoothing: 0.1}
  augment: {resized_crop: 0.08, flip: auto, rand_augment: 9, erase: 0.25, mixup: 0.8, cutmix: 1.0}
  amp: {level: O1}
  ema: null
