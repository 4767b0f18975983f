"""What prepare refuses to read, so that a wrong file cannot exhaust memory. See docs/data.md."""

IMAGE_PIXELS = 250_000_000  # a 200-megapixel phone photo passes
IMAGE_BYTES = 1 << 30
CELL_CHARACTERS = 1 << 17  # characters of text; Excel's own limit is 32,767 characters
LINE_CHARACTERS = 1 << 22
WORKBOOK_BYTES = 1 << 31  # an xlsx or .mat file, once inflated
COLUMNS = 20_000
CLASSES = 100_000
ATTRIBUTE_OUTPUTS = 20_000
LABEL_CELLS = 500_000_000  # images times label columns
