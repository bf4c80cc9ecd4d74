"""A stand-in for a GPU, which holds host tensors to CUDA's rules about where a tensor is.

It catches a host tensor that is given to a kernel or mixed with the device's, and counts the device's bytes.
It says nothing about streams, or about the temporaries within torch's own CUDA operations.
"""

import weakref
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tritonmf.cpu.threads import one_thread_each
from tritonmf.scale.transfer import map_tensors

GPU, CPU = torch.device("cuda:0"), torch.device("cpu")


def tensors_in(item):
    found = []
    map_tensors(item, lambda tensor: found.append(tensor) or tensor)
    return found


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.storages, self.allocated, self.peak = set(), 0, 0

    def holds(self, tensor):
        return id(tensor.untyped_storage()) in self.storages

    def adopt(self, result):
        for storage in (
            tensor.untyped_storage()
            for tensor in tensors_in(tuple(result) if isinstance(result, tuple) else result)
        ):
            if id(storage) not in self.storages:
                self.storages.add(id(storage))
                self.allocated += storage.nbytes()
                self.peak = max(self.peak, self.allocated)
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        return result

    def _free(self, key, size):
        self.storages.discard(key)
        self.allocated -= size

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = function.__name__, dict(keywords or {})
        keywords.pop("pin_memory", None)
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            here = self.holds(arguments[0])
            return {"device": GPU if here else CPU, "is_cuda": here, "is_cpu": not here}[
                function.__self__.__name__
            ]
        if name in ("to", "cpu"):
            return self._moved(*arguments, *[CPU] * (name == "cpu"), **keywords)
        if name == "record_stream":
            return None
        if name in ("numpy", "pin_memory"):
            assert not self.holds(arguments[0]), f"{name} of a tensor on the GPU"
            return arguments[0].numpy() if name == "numpy" else arguments[0]

        given = tensors_in([arguments, keywords])
        on_gpu = any(map(self.holds, given))
        if name in ("__getitem__", "__setitem__"):
            assert self.holds(arguments[0]) or not any(map(self.holds, tensors_in(arguments[1]))), "GPU index"
        crosses = (
            name == "copy_"
            or name == "__getitem__"
            or (name == "__setitem__" and not tensors_in(arguments[1]))
        )
        if on_gpu and not crosses:
            assert all(self.holds(tensor) or not tensor.dim() for tensor in given), f"{name} mixes devices"
        if keywords.get("device") is not None:
            on_gpu, keywords["device"] = torch.device(keywords["device"]).type == "cuda", CPU
        result = function(*arguments, **keywords)
        if "empty" in name:
            result.zero_()  # A fit whose kernels are skipped must stay finite.
        return self.adopt(result) if on_gpu and name != "copy_" else result

    def _moved(self, tensor, *targets, copy=False, non_blocking=False, **named):
        on_gpu, dtype = self.holds(tensor), tensor.dtype
        for target in (*targets, *named.values()):
            if isinstance(target, Tensor):
                on_gpu, dtype = self.holds(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            else:
                on_gpu = torch.device(target).type == "cuda"
        result = tensor.to(dtype, copy=copy or on_gpu != self.holds(tensor))
        return self.adopt(result) if on_gpu else result


@contextmanager
def simulated_gpu(host_bytes=2**40, run_kernels=True):
    """Fits with device="interpreter" meanwhile take every path that they would take on a GPU."""
    from tritonmf.kernels.backend import TritonBackend
    from tritonmf.kernels.launching import intercepted

    gpu, backend, generator = SimulatedGpu(), TritonBackend("interpreter"), torch.Generator
    backend.device, backend.hardware = GPU, replace(backend.hardware, name="simulated")
    backend.session = one_thread_each

    def checked(call, proceed):
        with torch._C.DisableTorchFunction():
            assert all(map(gpu.holds, tensors_in([call.arguments, dict(call.keywords)]))), call.name
            if run_kernels:
                proceed(call)

    stand_ins = {
        "tritonmf.models.training.training_backend": lambda device: backend,
        "tritonmf.scale.memory.free_host_bytes": lambda: host_bytes,
        "torch.Generator": lambda device: generator(),
        "torch.cuda.Stream": lambda device: None,
        "torch.cuda.current_stream": lambda device: torch.Stream(CPU),
        "torch.cuda.stream": nullcontext,
        "torch.cuda.synchronize": lambda device: None,
        "torch.cuda.mem_get_info": lambda device: (2**36, 2**36),
        "torch.cuda.memory_reserved": lambda device: 0,
        "torch.cuda.memory_allocated": lambda device: 0,
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(intercepted(checked))
        yield stack.enter_context(gpu)
