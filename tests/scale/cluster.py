"""Worker processes that stay in one Gloo group on loopback, so that one start serves many tests."""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

# Far longer than any job, and far shorter than the groups' own timeout: a hang fails the test.
PATIENCE_SECONDS = 120

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

_groups = {}  # in a worker: for each size, the group of the last so many workers


def _join(path, rank, size):
    os.environ["GLOO_SOCKET_IFNAME"] = LOOPBACK
    os.environ.pop("TRITONMF_THREADS", None)
    store = dist.FileStore(path, size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timedelta(minutes=10))
    # Ranks within these groups differ from those in the world.
    _groups.update({count: dist.new_group(range(size - count, size)) for count in range(1, size)})
    _groups[size] = dist.group.WORLD
    return os.getpid()


def _run(size, cache, job, arguments):
    os.environ["TRITONMF_CACHE_DIR"] = cache
    return job(_groups[size], *arguments)


class Cluster:
    def __init__(self, size):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tritonmf.models.training", "tritonmf.scale.blocked", "scipy.linalg"])
        self.folder = tempfile.TemporaryDirectory()
        self.workers = [ProcessPoolExecutor(1, context) for _ in range(size)]
        path = str(Path(self.folder.name, "store"))
        joins = [worker.submit(_join, path, rank, size) for rank, worker in enumerate(self.workers)]
        self.pids = [join.result(PATIENCE_SECONDS) for join in joins]

    def start(self, size, job, *arguments):
        """A future for each of `size` processes."""
        return [
            worker.submit(_run, size, self.folder.name, job, arguments) for worker in self.workers[-size:]
        ]

    def run(self, size, job, *arguments):
        return [future.result(PATIENCE_SECONDS) for future in self.start(size, job, *arguments)]

    def errors(self, size, job, *arguments):
        return [future.exception(PATIENCE_SECONDS) for future in self.start(size, job, *arguments)]

    def close(self):
        for child in multiprocessing.active_children():
            if child.pid in self.pids:
                child.kill()
        for worker in self.workers:
            worker.shutdown()
        self.folder.cleanup()
