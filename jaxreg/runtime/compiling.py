"""`jax.jit`, with programs that are kept between processes.

JAX's own cache is one setting for the whole process, so it would take in the user's programs too.
Here each process still traces and lowers a function, and only compiling is spared. The file is
named after the lowered text, so no change to a loss or to jaxreg can find a stale program.
"""

import contextlib
import functools
import hashlib
import itertools
import os
import platform
import re
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jaxlib
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered

from jaxreg.runtime import cache

MOST_LOADED = 256
"""Programs that are held ready to call. One that is dropped is loaded again when it is needed."""
BEYOND_THE_TEXT = re.compile(r"jax\.const|custom_call @\w*callback")
"""A large constant that JAX passes as a hidden argument, or a call back into Python."""
PROCESSOR_FACTS = ("model name", "flags", "Features", "CPU implementer", "CPU part")
"""The lines of /proc/cpuinfo that say what x86 and Arm processors can run."""


class jit:
    """As `jax.jit`, for positional arguments whose JAX arrays all lie on one device."""

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: Sequence[int] = (),
        compiler_options: dict[str, Any] | None = None,
    ) -> None:
        functools.update_wrapper(self, function)
        self.static, self.options = tuple(static_argnums), compiler_options
        # Were unused arguments dropped, functions of different ones could have the same text.
        self.jitted = jax.jit(
            function, static_argnums=self.static, compiler_options=self.options, keep_unused=True
        )
        self.lower, self.eval_shape = self.jitted.lower, self.jitted.eval_shape

    def __call__(self, *arguments: Any) -> Any:
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self.jitted(*arguments)
        dynamic = [x for i, x in enumerate(arguments) if i not in self.static]
        leaves, structure = jax.tree.flatten(dynamic)
        types: list[object] = []
        device = jax.default_device.value
        for leaf in leaves:
            if isinstance(leaf, jax.core.Tracer):
                return self.jitted(*arguments)
            if hasattr(leaf, "sharding"):
                types.append((leaf.aval, leaf.sharding, leaf.committed))
                device = leaf.device if leaf.committed else device
            else:
                types.append((getattr(leaf, "shape", ()), getattr(leaf, "dtype", type(leaf))))
        static = [arguments[i] for i in self.static]
        slot = _slot(self, device, jax.enable_x64.value, structure, *types, *static)
        with slot.lock:
            if slot.program is None:
                lowered = self.lower(*arguments)
                slot.program = _load_or_compile(lowered, device, (types, self.options))
        return slot.program(*dynamic)


class _Slot:
    """Holds one program. Threads that need it at the same time wait for the first."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.program: Callable[..., Any] | None = None


@functools.lru_cache(MOST_LOADED)
def _slot(*signature: object) -> _Slot:
    return _Slot()


def unload_programs() -> None:
    """What `jax.clear_caches` is to `jax.jit`. The files stay."""
    _slot.cache_clear()


def _load_or_compile(lowered: Lowered, device: Any, details: object) -> Callable[..., Any]:
    """`details` are whatever else the program depends on that its text does not show."""
    folder = cache.private_folder()
    if folder is None or BEYOND_THE_TEXT.search(text := lowered.as_text()):
        return lowered.compile()
    if not isinstance(device, jax.Device):  # JAX's default is a platform's name, or None.
        device = jax.local_devices(backend=device)[0]
    facts = text, details, _toolchain(device)
    path = folder / hashlib.sha256(repr(facts).encode()).hexdigest()
    # Whatever goes wrong with a kept program, the cure is to compile it.
    if (kept := cache.read(path)) is not None:
        with contextlib.suppress(Exception):
            trees = lowered.in_tree, lowered.out_tree
            return _with_fresh_types(deserialize_and_load(kept, *trees, device.client, [device]))
    program = lowered.compile()
    with contextlib.suppress(Exception):
        cache.write(path, serialize(program)[0])
    return program


def _with_fresh_types(loaded: Compiled) -> Callable[..., Any]:
    """In JAX 0.12, the types of a loaded program's results equal no others, so a trace that is
    given them fails. Each result is therefore taken anew from its buffer.
    """
    return lambda *arguments: jax.tree.map(lambda x: x.addressable_data(0), loaded(*arguments))


def _toolchain(device: jax.Device) -> object:
    """All that the compiler's output depends on, besides the program."""
    versions = sys.version, jax.__version__, jaxlib.__version__, device.client.platform_version
    hardware = _processor(), device.platform, device.device_kind, device.id
    settings = {k: v for k, v in jax.config.values.items() if k != "jax_log_compiles"}
    return versions, hardware, os.environ.get("XLA_FLAGS"), sorted(settings.items())


@functools.cache
def _processor() -> object:
    """Machines that share a home may differ in their instructions, and XLA plans for the cores."""
    try:
        with open("/proc/cpuinfo") as lines:
            first_core = itertools.takewhile(str.strip, lines)
            facts = [line for line in first_core if line.startswith(PROCESSOR_FACTS)]
        return facts or platform.node(), len(os.sched_getaffinity(0))
    except OSError:
        return platform.node(), platform.machine(), os.cpu_count()
