# Every key stands here, because `dvc exp run -S` refuses one that is absent. See docs/params.md.

data:                       # read by prepare
  path: data/sample         # a folder
  labels: labels.parquet    # a file in it, {train: FILE, val: FILE, test: FILE}, or null for class folders
  image: image              # column holding a path, a file's stem or the image's bytes
  label: label              # class column, or null
  attributes: [footwear, upper_body, long_sleeves, worn_on]   # attribute columns, or []
  split:
    column: split           # else split folders or files, else made from the shares below
    val: 0.1                # with 0, the last weights are kept
    test: 0.2
    group: null             # column whose images stay on one side: a person, a product
    seed: 0
  bad_rows: stop            # or skip; a bad row is one that cannot be used
  pack:
    size: 256               # larger images shrink to this short side
    format: raw             # or jpeg, for large sets

model:                      # read by train
  type: convnet             # or resnet18, resnet34, resnet50, resnet101
  args: {}                  # of that type
  pretrained: null          # a Hugging Face id, or a path under data/weights
  image_size: [28, 28]      # height, width
  center_crop: null         # share of the side kept outside training; null stretches the whole image
  freeze: false             # true trains the head alone

train:
  seed: 0
  epochs: 6
  batch_size: 64            # for one process and one pass
  accum_steps: 1            # passes in an update
  device: auto              # or cpu, gpu
  processes: 1              # GPUs, or CPU processes
  threads: auto             # CPU threads a process; auto shares out the cores
  lr: 0.01                  # exactly one of lr and base_lr is set
  base_lr: null             # lr = base_lr * batch_size * accum_steps * processes / 256
  optimizer:
    type: AdamW             # or Adam, Momentum, SGD
    args: {weight_decay: 0.05}   # norms and biases never decay
    backbone_lr_scale: 1.0  # the backbone's rate over the head's
  schedule:
    type: cosine            # or multistep, plateau, constant
    args: {}                # of that type
    warmup_epochs: 0.5      # a linear rise from 0
  loss:                     # a weighted sum of the terms that the data has
    label: {type: cross_entropy, args: {}, weight: 1.0, smoothing: 0.1}
    binary: {type: bce, args: {}, weight: 1.0, smoothing: 0.0}   # or weighted_bce
    many_valued: {type: cross_entropy, args: {}, weight: 1.0, smoothing: 0.0}
  augment:
    resized_crop: null      # the least share of the area in a random crop
    pad_crop: 0             # pixels of random shift
    flip: 0.5               # chance of a mirror image
    color_jitter: 0.0       # brightness, contrast and saturation vary by this share
    erase: 0.0              # chance of a box of noise
  amp:                      # on a GPU; a CPU runs in float32
    level: O0               # O0 is float32; O1 and O2 mix precisions
    dtype: float16          # or bfloat16
    loss_scale: 65536       # float16's starting scale
    dynamic_scale: true     # false keeps the scale fixed
    validation: false       # true validates under AMP too
  ema: 0.99                 # decay of the weights' moving average, or null
  clip_norm: null           # limit on the global gradient norm; null or 0 for none
  to_static: false          # compile the training pass
  deterministic: true       # on a GPU, use repeatable cuDNN algorithms
  sync_batch_norm: false    # on GPUs, normalise over all processes' images
  early_stopping: null      # stop after this many epochs with no new best
  metrics: {}               # your own, by name: {type: module:callable, args: {}}
  select_by: auto           # the val metric that picks the best epoch; auto is the mean of acc1 and ma
  resume_from: null         # a folder under runs/, to add epochs to that run

evaluate:
  threshold: 0.5            # a binary attribute is found above this probability

report: {}

runtime:                    # cannot change a result, so no stage depends on it
  workers: auto             # loader threads
  log_every: 20             # updates
  checkpoint_seconds: 300
  keep_runs: 5              # older runs lose their checkpoints, and keep their logs
  profile: false            # write a trace of a few updates into the run's folder
  nodes: 1                  # machines; see docs/gpus.md
  node_rank: 0              # this machine's number
  master: null              # the first machine, as HOST:PORT
