"""The rows about size: large photos, many classes and many images. Each also runs by itself."""

from benchmarks import large_photos, many_outputs, scaling
from benchmarks.contest import target_line as target
from benchmarks.rows import Bench


def photos(bench: Bench) -> list[str]:
    """12-megapixel JPEGs, against one pass of a timm loader"""
    bench.scratch.mkdir()
    return large_photos.measure(bench.scratch, bench.peers, 16, 96, bench.rounds)


def outputs(bench: Bench) -> list[str]:
    """10,000 test images and 10,000 classes"""
    figures = many_outputs.measure(many_outputs.CASES["classes"])
    return [
        *(
            target(f"{name}, at its peak", [figures[f"{name} GB"]], " GB", most=1.2)
            for name in ("evaluate", "report", "compare")
        ),
        target("stored predictions over the float32 logits", [figures["stored"]], "x", most=2),
    ]


def images(bench: Bench) -> list[str]:
    """300,000 small images through all four stages, against 30,000"""
    (less, _), (more, megabytes) = scaling.measure(30_000), scaling.measure(300_000)
    return [
        target("CPU time", [more / less], "x", most=11),
        target("memory, apart from mapped files", [megabytes], " MB", most=2000),
    ]
