"""From folders or rows to images and their labels."""
