"""From a CSV file to integer codes: `tritonmf.read` against pandas' `read_csv` and `factorize`.

    python -m benchmarks.reading [--scale 0.1] [--repeats 3]

The file has the Netflix shape times `scale`, shuffled, once with integer ids and once with strings.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

import tritonmf as tmf


def write(path, scale, prefix):
    data = tmf.datasets.synthetic("netflix", scale)
    order = np.random.default_rng(0).permutation(len(data))
    users, items = (
        pc.binary_join_element_wise(prefix, pa.array(codes[order]).cast(pa.string()), "")
        for codes in (data.user_codes, data.item_codes)
    )
    table = pa.table({"user": users, "item": items, "rating": data.values[order]})
    csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
    return len(data)


def with_pandas(path):
    frame = pd.read_csv(path)
    return (
        frame["user"].factorize(sort=True),
        frame["item"].factorize(sort=True),
        frame["rating"].to_numpy("f4"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.1)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    readers = {"tritonmf": tmf.read, f"pandas {pd.__version__}": with_pandas}
    for kind, prefix in (("integer", ""), ("string", "id_")):
        seconds = {name: [] for name in readers}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "ratings.csv")
            rows = write(path, arguments.scale, prefix)
            for _ in range(arguments.repeats):
                for name, reader in readers.items():
                    start = time.perf_counter()
                    reader(path)
                    seconds[name].append(time.perf_counter() - start)
        for name, times in seconds.items():
            spread = f"{min(times):.2f} to {max(times):.2f}"
            print(f"{rows:,} rows, {kind} ids, {name}: {statistics.median(times):.2f} s ({spread})")


if __name__ == "__main__":
    main()
