"""Adapter selection, and the process-wide wgpu device, which is reopened if it is lost."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import wgpu

from grove3d.core.errors import DeviceError

_REQUIRED_FEATURES = "indirect-first-instance", "depth32float-stencil8"
_APIS = "Vulkan", "Metal", "D3D12"
_ADAPTER_PREFERENCE = "DiscreteGPU", "IntegratedGPU", "Unknown", "CPU"
_device_lock = threading.Condition()
_device: "GpuDevice | None" = None


def _find_missing_features(adapter: Any) -> list[str]:
    return [feature for feature in _REQUIRED_FEATURES if feature not in adapter.features]


class GpuDevice:
    """A wgpu device and its queue. Hold `lock` from a frame's first upload until its commands are submitted."""

    def __init__(self, adapter: Any) -> None:
        self.name, self.is_software = adapter.info["device"], adapter.info["adapter_type"] == "CPU"
        self.api = adapter.info["backend_type"]
        if missing := _find_missing_features(adapter):
            raise DeviceError(f"the graphics adapter {self.name} lacks {' and '.join(missing)}, which is required")
        self.handle = adapter.request_device_sync(required_features=list(_REQUIRED_FEATURES))
        self.queue, self.limits = self.handle.queue, dict(self.handle.limits)
        self.lock, self.is_forked, self.is_lost = threading.RLock(), False, False
        self.users: set[object] = set()
        """One token for each active `use_device` block."""
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: setattr(self, "is_forked", True))

    def detect_loss(self) -> None:
        """Set `is_lost` if even a minimal allocation fails, as after a driver reset. wgpu-py reports no loss itself."""
        try:
            self.create_buffer(4, "COPY_DST")
        except wgpu.GPUError:
            self.is_lost = True

    def check_limit(self, description: str, value: int, limit_name: str) -> None:
        """Raise DeviceError if `value` exceeds the device limit `limit_name`."""
        if value > self.limits[limit_name]:
            raise DeviceError(
                f"{description} is {value:,}, above {self.name}'s {limit_name} of {self.limits[limit_name]:,}"
            )

    def create_buffer(self, size: int, usage: str) -> Any:
        return self.handle.create_buffer(size=size, usage=usage)

    def create_bind_group(self, layout: Any, *resources: Any) -> Any:
        """Return a bind group with `resources` at bindings 0, 1 ... Each is a whole resource or a range dict."""
        entries = [
            {"binding": index, "resource": {"buffer": resource} if isinstance(resource, wgpu.GPUBuffer) else resource}
            for index, resource in enumerate(resources)
        ]
        return self.handle.create_bind_group(layout=layout, entries=entries)


class GrowableBuffer:
    """A device buffer that is reallocated, discarding its contents, when it is too small."""

    def __init__(self, description: str, usage: str) -> None:
        self._description, self._usage = description, usage
        self.buffer: Any = None
        self._capacity = -1

    def reserve(self, size: int) -> Any:
        """Return a buffer of at least `size` bytes."""
        if self._capacity < size:
            limit_name = "max-storage-buffer-binding-size" if "STORAGE" in self._usage else "max-buffer-size"
            get_device().check_limit(f"the size in bytes of {self._description}", size, limit_name)
            capacity = min(size * 3 // 2 + 255 & ~255, get_device().limits[limit_name] & ~3)
            self.buffer, self._capacity = get_device().create_buffer(capacity, self._usage), capacity
        return self.buffer


def select_adapter(adapters: list[Any]) -> Any:
    """Return the fastest adapter with the required features, among those whose summary contains GROVE3D_ADAPTER."""
    usable = [adapter for adapter in adapters if adapter.info["backend_type"] in _APIS]
    if not usable:
        raise DeviceError(
            "there is no Vulkan, Metal or Direct3D 12 adapter: install a graphics driver, or Mesa's lavapipe "
            "(mesa-vulkan-drivers on Debian and Ubuntu), or use the CPU back end"
        )
    name_filter = os.environ.get("GROVE3D_ADAPTER", "")
    if not (matching := [adapter for adapter in usable if name_filter.lower() in adapter.summary.lower()]):
        raise DeviceError(
            f"GROVE3D_ADAPTER is {name_filter!r}, but the only adapters are {'; '.join(a.summary for a in usable)}"
        )
    return min(
        matching,
        key=lambda adapter: (
            bool(_find_missing_features(adapter)),
            _ADAPTER_PREFERENCE.index(adapter.info["adapter_type"]),
        ),
    )


def get_device() -> GpuDevice:
    """Return the process-wide device, creating it on first use."""
    global _device
    if _device is None:
        with _device_lock:
            _device = _device or GpuDevice(select_adapter(wgpu.gpu.enumerate_adapters_sync()))
    if _device.is_forked:
        raise DeviceError("the graphics device cannot be used after a fork: start processes with 'spawn'")
    return _device


@contextmanager
def use_device() -> Iterator[GpuDevice]:
    """Yield the device, which is not replaced during the block. A lost one is first replaced by a new device.

    A wgpu error from the block is re-raised as DeviceError, after setting `is_lost` if that was its cause.
    """
    global _device
    device, token = get_device(), object()
    try:
        with _device_lock:
            _device_lock.wait_for(lambda: not (get_device().is_lost and get_device().users))
            if get_device().is_lost:
                _device = None
                _clear_device_caches()
            (device := get_device()).users.add(token)
        yield device
    except (wgpu.GPUError, DeviceError) as error:
        device.detect_loss()
        if isinstance(error, DeviceError):
            raise
        raise DeviceError(f"{device.name} failed to render the frame: {error.message}") from error
    finally:
        with _device_lock:
            device.users.discard(token)
            _device_lock.notify_all()


def _clear_device_caches() -> None:
    """Clear the `functools` caches of this package's modules, which hold pipelines, layouts and samplers."""
    prefix = f"{__package__}."
    for module in [module for name, module in list(sys.modules.items()) if name.startswith(prefix)]:
        for member in list(vars(module).values()):
            if hasattr(type(member), "cache_clear") and member.__module__.startswith(prefix):
                member.cache_clear()
