"""A GPU that computes on the CPU, and refuses to mix devices wherever CUDA would."""

import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

GPU = torch.device("cuda", 0)


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple | dict) and value:
            found += tensors_in(*(value.values() if isinstance(value, dict) else value))
    return found


class PretendGpu(TorchFunctionMode):
    """A tensor is on the GPU if its storage is, so views follow their base. `default` is torch's default device."""

    def __init__(self, default="cpu"):
        super().__init__()
        self.default, self.storages, self.operations = default, weakref.WeakSet(), 0

    def install(self, monkeypatch, capability=(7, 5)):
        answers = {
            "is_available": True,
            "is_bf16_supported": True,
            "device_count": 1,
            "current_device": 0,
            "device": nullcontext(),
            "get_device_capability": capability,
            "get_device_properties": SimpleNamespace(uuid="pretend"),
            "get_device_name": "Pretend",
            "mem_get_info": (10**10, 10**10),
            "memory_allocated": 0,
            "memory_reserved": 0,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        return self

    def holds(self, tensor):
        return tensor.layout == torch.strided and tensor.untyped_storage() in self.storages

    def place(self, result):
        self.operations += 1
        self.storages.update(tensor.untyped_storage() for tensor in tensors_in(result))
        return result

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        if name == "__get__":
            told = {"device": GPU, "is_cuda": True, "is_cpu": False} if self.holds(arguments[0]) else {}
            return told[field] if (field := function.__self__.__name__) in told else function(*arguments)
        if name in ("to", "cpu"):
            return self.move(*arguments, *["cpu"] * (name == "cpu"), **options)
        if function in _device_constructors() and options.get("device") is None:
            options["device"] = self.default
        if name not in ("device", "_parse_to") and options.get("device") is not None:
            on_gpu = torch.device(options["device"]).type == "cuda"
            return (
                self.place(function(*arguments, **options | {"device": "cpu"}))
                if on_gpu
                else function(*arguments, **options)
            )

        given = tensors_in(arguments, options)
        if name == "copy_" or not any(map(self.holds, given)):
            return function(*arguments, **options)
        self.check(name, arguments, options, given)
        return self.place(function(*arguments, **options))

    def move(self, tensor, *where, copy=False, **options):
        if where and isinstance(where[0], Tensor):
            on_gpu, dtype = self.holds(where[0]), where[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*where, **options)
            on_gpu = device.type == "cuda" if device else self.holds(tensor)
        moved = tensor.to(dtype or tensor.dtype, copy=copy or on_gpu != self.holds(tensor))
        return self.place(moved) if on_gpu else moved

    def check(self, name, arguments, options, given):
        if name in ("numpy", "__array__", "data_ptr") and not options.get("force"):
            raise TypeError(f"{name} needs a tensor on the CPU")
        if name in ("__getitem__", "__setitem__"):
            # A GPU tensor takes indices from the CPU, and a slice of either device takes values from the other.
            indices = [index for index in tensors_in(arguments[1]) if index.ndim]
            given = [arguments[0], *tensors_in(arguments[2:])] if indices else []
        changed = options.get("out", arguments[0] if name.endswith("_") and not name.startswith("__r") else None)
        in_place = "out" in options or not name.endswith("__") or name.startswith("__i")
        if any(not self.holds(tensor) and (tensor.ndim or (in_place and tensor is changed)) for tensor in given):
            raise RuntimeError(f"{name} got tensors on two devices, cuda:0 and cpu")
