"""The bytes that each GPU receives in an iteration on Hugewiki, computed by the planner's own formulas.

python -m benchmarks.traffic
"""

from tritonmf.configs.case import Case, DataProfile
from tritonmf.scale.division import exchanges

HUGEWIKI = DataProfile(50_082_603, 39_780, 3_100_000_000, 0, 0)
FACTORS = 100
GPUS = (1, 2, 4, 8, 16, 32, 64)

# An ALS entry is 8 bytes in each orientation.
ENTRY_BYTES = 16


def table():
    lines = [
        "| GPUs | ALS, rows divided | ALS, users stay divided | SGD | CCD++ | ALS's entries on each GPU |",
        "| --- | --- | --- | --- | --- | --- |",
    ]
    for gpus in GPUS:
        cases = (Case(operation, FACTORS, HUGEWIKI, biases=True) for operation in ("als", "sgd", "ccd"))
        moved = [count for case in cases for count in exchanges(case, gpus).values()]
        cells = [f"{count / 1e9:.3f}" for count in (*moved, ENTRY_BYTES * HUGEWIKI.entries / gpus)]
        lines.append(f"| {gpus} | {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
