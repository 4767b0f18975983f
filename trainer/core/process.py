"""Settings of a whole process. Stages and commands make them; a `Predictor` is a guest."""

import io
import os
import sys
import warnings


def own_the_process() -> None:
    os.environ.setdefault("DVC_NO_ANALYTICS", "1")
    # Loader threads already use the cores; OpenCV's own pool would only fight them.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # damaged metadata, and large images
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would give a file or a pipe its code page, which may lack a label's letters.
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
