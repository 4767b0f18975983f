"""The packed data set's files, as prepare writes them and the other stages read them.

pack.json   format version, label space, pack settings, and a digest of the other files
images.bin  each image's RGB pixels, or its JPEG, one after another
index.npy   one INDEX record an image
labels.npy  the label matrix of `core.labels`
names.json  each image's name, unique in the pack
"""

import numpy as np

VERSION = 1

INDEX = np.dtype(
    [
        ("offset", "<i8"),  # of the image's bytes in images.bin
        ("length", "<i8"),
        ("height", "<i4"),
        ("width", "<i4"),
        ("split", "<i4"),  # position in SPLITS
        ("group", "<i4"),  # shared by the images of one `split.group` value, else NO_GROUP
    ]
)
