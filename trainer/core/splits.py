"""The three splits, and the groups that stay within one."""

SPLITS = ("train", "val", "test")
NO_GROUP = -1
