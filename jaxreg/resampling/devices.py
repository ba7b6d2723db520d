"""Finds the devices that a user asks for, and joins the processes of a run on several hosts."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxreg.errors import DeviceError, check_choice

CPU_BUDGET = 600_000_000
"""Bytes of working memory for all the chunks that run at once on a CPU."""


def find_devices(device: Any) -> list[jax.Device]:
    """This process's devices for None (JAX's default), "cpu", "gpu", or JAX devices."""
    device = jax.default_device.value if device is None else device
    if device is None:
        return jax.local_devices()
    if isinstance(device, str):
        check_choice("device", device, ("cpu", "gpu", "tpu"))
        try:
            return jax.local_devices(backend=device)
        except RuntimeError:
            raise DeviceError(
                f"JAX finds no {device.upper()}. For an NVIDIA card, install its driver and the "
                'cuda extra (pip install ".[cuda]" in the jaxreg folder), or use device="cpu".'
            ) from None
    given = list(device) if isinstance(device, Sequence) else [device]
    if not all(isinstance(one, jax.Device) for one in given):
        raise DeviceError(f'device must be "cpu", "gpu" or JAX devices, not {device!r}.')
    local = [one for one in given if one.process_index == jax.process_index()]
    if not local:
        raise DeviceError("None of the given devices belongs to this process.")
    return local


def describe(devices: Sequence[jax.Device]) -> str:
    """Such as "cpu", "4 x gpu (NVIDIA H100)" or "cpu in each of 2 processes"."""
    first = devices[0]
    text = first.platform + ("" if first.platform == "cpu" else f" ({first.device_kind})")
    text = f"{len(devices)} x {text}" if len(devices) > 1 else text
    return text + (
        f" in each of {jax.process_count()} processes" if jax.process_count() > 1 else ""
    )


def memory_budget(device: jax.Device) -> int:
    """The bytes that chunks may use on a device."""
    stats = device.memory_stats()
    return int(0.6 * (stats["bytes_limit"] - stats["bytes_in_use"])) if stats else CPU_BUDGET


def join_processes(coordinator: str | None, n_processes: int | None, index: int | None) -> None:
    """Start `jax.distributed`. What is not given comes from SLURM or Open MPI."""
    try:
        # Left alone, the coordinator would listen on every interface.
        jax.distributed.initialize(
            coordinator, n_processes, index, coordinator_bind_address=coordinator
        )
    except (ValueError, RuntimeError) as error:
        raise DeviceError(
            f"The processes could not be joined: {error} Outside SLURM, give --coordinator, "
            "--processes and --process-id."
        ) from None


def from_all_processes(local: np.ndarray) -> list[np.ndarray]:
    """Each process's matrix, in order of process. They may differ in their number of rows."""
    if jax.process_count() == 1:
        return [local]
    from jax.experimental.multihost_utils import process_allgather

    lengths = process_allgather(np.array(len(local)))
    padded = np.zeros((max(1, lengths.max()), local.shape[1]))
    padded[: len(local)] = local
    return [part[:length] for part, length in zip(process_allgather(padded), lengths)]
