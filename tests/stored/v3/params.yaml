data:
  path: photos
  labels: labels.csv
  image: image
  label: label
  attributes:
  - bright
  - stripe
  split:
    column: split
  box:
    columns:
    - xmin
    - ymin
    - xmax
    - ymax
    format: xyxy
model:
  type: convnet
  args:
    widths:
    - 4
    - 4
  image_size:
  - 24
  - 16
  interpolation: bicubic
  features: bands
train:
  epochs: 3
  batch_size: 6
  lr: 0.03
  device: cpu
  threads: 1
evaluate:
  temperature: tuned
  accept:
    precision: 0.6
    confidence: 0.8
  reject: 0.2
  resamples: 100
  device: cpu
