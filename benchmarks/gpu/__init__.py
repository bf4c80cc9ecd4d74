"""Check and measure on a GPU: `python -m benchmarks.gpu`."""

# These time nothing, and are bound by the compiler, so several processes share the GPU for them.
SHARED_STAGES = ("large", "sanitize", "tests", "quality", "check", "compile")
STAGES = (*SHARED_STAGES, "netflix", "ablation", "implicit", "streaming", "wide")

SHAPES = ("netflix", "ml-20m", "lastfm-360k", "yahoo-music")
RANKS = (32, 64, 100, 128, 256)
