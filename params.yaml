# Every key stands here, because `dvc exp run -S` refuses one that is absent. See docs/params.md.

data:                       # read by prepare; see docs/data.md
  path: data/sample         # a folder
  pattern: null             # turns a path into columns, such as "{split}/{label}/{}" or "{label}.{}.jpg"
  exclude: []               # globs of files to leave out
  labels: labels.parquet    # a file in it, a glob, a list, {train: FILE, val: FILE, test: FILE}, or null for class folders
  format: auto              # or csv, xlsx, json, parquet, cvat, coco, voc, yolo, mot, labelme, ... (docs/data.md)
  encoding: utf-8           # of text files; or gbk, cp1252, cp949, ...
  names: null               # a file that names numbered or coded classes, or a list's attributes
  reader: null              # your own, in place of labels: {type: module:callable, args: {}}
  image: image              # column holding a path, a file's stem or the image's bytes
  key: null                 # column that joins a table of people or tracks to the samples
  box:                      # a sample is then a box in a photo; see docs/boxes.md
    columns: null           # a table's four columns of coordinates, or the one whose cells hold boxes
    format: auto            # or xyxy, xywh, cxcywh; with _relative for fractions of the photo
    margin: 0.0             # context added on each side, as a fraction of the box
  image_folder: null        # the folder in data.path that holds the images; null searches
  follow_links: false       # true reads linked folders, in which DVC sees no change
  label: label              # class column, a list of one-hot columns, or null
  attributes: [footwear, upper_body, long_sleeves, worn_on]   # attribute columns, [] or all
  classes: null             # the classes, declared before any photo has them
  values: {}                # likewise an attribute's values: {colour: [red, green]}
  one_of: {}                # one many-valued attribute from yes/no columns: {colour: [red, green]}
  kinds: {}                 # by column: binary, ticks, values, tags, vector or pooled, where the guess is wrong
  match_case: false         # true keeps labels such as A and a apart
  minus_one: auto           # in a yes/no column, -1 is unknown or absent
  unknown: [na, n/a, "#n/a", <na>, nan, "null", '\n', "?", "-1"]   # cells that mean unknown, as a blank does
  slices: []                # columns to score by and not learn, such as camera
  unlabelled: null          # a folder in data.path of photos without labels; they join train
  pixel_range: auto         # of images deeper than 8 bits: auto fits it on train; or [low, high], or image
  bands: null               # of a multi-band TIFF: one band, or those of red, green and blue, from 1
  split:
    column: split           # else split folders or files, else made from the fractions below
    lists: null             # files of image names: {train: FILE, val: FILE, test: FILE}
    val: 0.1                # with 0, the last weights are kept
    test: 0.2               # fraction of the images
    group: null             # column, or /pattern/ in the path, whose images stay on one side
    leaks: drop             # or keep, to train on copies and group mates of val and test images
    seed: 0                 # of a split that is made here
  bad_rows: stop            # or skip; a bad row is one that cannot be used
  duplicates: keep          # or drop, to leave one of each set of copies
  rare_classes: {below: 5, action: keep}   # or drop classes with fewer images
  pack:
    size: 256               # larger images shrink to this short side
    format: raw             # raw is exact, jpeg several times smaller
    quality: 90             # of jpeg

model:                      # read by train
  type: convnet             # resnet18, vit_base, dinov2_small, ... (docs/models.md); auto follows the weights
  args: {}                  # of that type
  pretrained: null          # a Hugging Face id, or a path under data/weights
  revision: null            # that id's commit, branch or tag, in quotes; change it with pretrained
  image_size: [28, 28]      # height, width
  center_crop: null         # fraction of the side kept outside training; null stretches the whole image
  letterbox: false          # true pads to the input's shape, and distorts nothing
  interpolation: null       # bilinear or bicubic; null takes the weights' own, else bilinear
  features: last            # or layers, bands, queries (docs/models.md); auto lets val choose last or layers
  mean: null                # of RGB in 0..1; null takes the weights' own, else ImageNet's
  std: null                 # likewise
  freeze: false             # true trains the head alone; N keeps the first N blocks

train:
  seed: 0                   # of weights, order, augmentation and dropout
  epochs: 6                 # passes over the train split
  batch_size: 64            # the micro-batch of one process
  accum_steps: 1            # gradient accumulation: micro-batches in an update
  device: auto              # or cpu, gpu
  processes: 1              # GPUs, or CPU processes
  threads: auto             # CPU threads a process; auto follows OMP_NUM_THREADS, else divides the cores
  lr: 0.01                  # the peak learning rate; exactly one of lr and base_lr is set
  base_lr: null             # lr = base_lr * batch_size * accum_steps * processes / 256
  optimizer:
    type: AdamW             # AdamW, Adam, Momentum or SGD
    args: {weight_decay: 0.05}   # norms and biases never decay; auto follows the number of images
    backbone_lr_scale: 1.0  # the backbone's rate over the head's
    layer_decay: 1.0        # each block's rate over the next one's
  schedule:
    type: cosine            # cosine, multistep, plateau or constant
    args: {}                # of that type
    warmup_epochs: 0.5      # a linear rise from 0
  loss:                     # a weighted sum of the terms that the data has
    label: {type: cross_entropy, args: {}, weight: 1.0, smoothing: 0.1}   # cross_entropy, focal or class_balanced
    binary: {type: bce, args: {}, weight: 1.0, smoothing: 0.0}   # bce, weighted_bce, focal, class_balanced or asymmetric
    many_valued: {type: cross_entropy, args: {}, weight: 1.0, smoothing: 0.0}   # as label
    aux: {}                 # a weight for each auxiliary output of your own backbone
  distill: {teacher: null, weight: 1.0, temperature: 1.0}   # teacher: a model folder under data/weights
  augment:                  # applied in this order
    resized_crop: null      # the least fraction of the area in a random crop
    pad_crop: 0             # pixels of random shift
    flip: auto              # probability of a horizontal flip; auto gives 0.5 where mirroring keeps the labels, else 0
    rand_augment: 0         # RandAugment's magnitude, up to 10
    color_jitter: 0.0       # brightness, contrast and saturation vary by this fraction
    custom: []              # your own steps: [{type: module:callable, args: {}}]
    erase: 0.0              # probability of random erasing
    mixup: 0.0              # alpha; 0 for none
    cutmix: 0.0             # alpha; with both set, each takes half of the pairs
  amp:                      # on a GPU; a CPU follows cpu_dtype
    level: O0               # O0 is float32; O1 and O2 mix precisions
    dtype: float16          # or bfloat16
    loss_scale: 65536       # float16's starting scale
    dynamic_scale: true     # false keeps the scale fixed
    validation: false       # true validates under AMP too
    channels_last: true     # under AMP, run a convnet in NHWC
  ema: 0.99                 # decay of the weights' moving average, or null
  clip_norm: null           # limit on the global gradient norm; null or 0 for none
  to_static: false          # compile the training pass
  fast_paths: true          # false takes Paddle's own layers and optimizer
  cpu_dtype: float32        # or bfloat16, on a processor that has it
  deterministic: true       # on a GPU, use repeatable cuDNN algorithms
  sync_batch_norm: false    # on GPUs, normalise over all processes' images
  early_stopping: null      # stop after this many epochs with no new best
  metrics: {}               # your own, by name: {type: module:callable, args: {}}
  select_by: auto           # the val metric that picks the best epoch; auto is the loss where there are attributes, else acc1
  resume_from: null         # a folder under runs/, to add epochs to that run

evaluate:
  threshold: 0.5            # a binary attribute is found above this probability; tuned fits one each on val
  tune_for: ma              # or f1: what a tuned threshold maximises
  temperature: tuned        # divides the logits: a number, or tuned to fit it on val
  accept: {precision: null, confidence: 0.95}   # the precision, in 0..1, that accepted answers must have
  reject: 0.02              # fraction of val that may be rejected as out of distribution; null for none
  attributes: null          # score only these attributes; null for all
  resamples: 2000           # of the bootstrap, for the 95% intervals
  seed: 0                   # of the bootstrap
  metrics: {}               # your own, by name: {type: module:callable, args: {}}
  postprocess: null         # your own change to the probabilities: {type: module:callable, args: {}}
  device: auto              # or cpu, gpu
  batch_size: 64            # images in a forward pass
  amp: {level: O0, dtype: float16}   # on a GPU; O0 is float32
  cpu_dtype: float32        # or bfloat16, on a processor that has it

report:
  title: Oarlock report     # of the page
  split: test               # or val: the split behind the tables, curves and pictures
  mistakes: 24              # pictures of the most confident mistakes; 0 keeps all images out of the page

runtime:                    # cannot change a result, so no stage depends on it
  workers: auto             # loader threads
  log_every: 20             # updates between log lines
  checkpoint_seconds: 300   # also at each epoch's end, and on SIGTERM or Ctrl-C
  keep_runs: 5              # older runs lose their checkpoints, and keep their logs
  cache_gb: 20              # limit on the pixels and features that are kept in runs/
  profile: false            # write a trace of a few updates into the run's folder
  nodes: 1                  # machines; see docs/gpus.md
  node_rank: 0              # this machine's number
  master: null              # the first machine, as HOST:PORT
