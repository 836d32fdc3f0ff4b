"""How many lanes fit in memory at once."""

import dataclasses
from typing import Any

import jax
import numpy as np

from fastfocus import blocks, memory
from fastfocus.errors import InputError
from fastfocus.lanes import processes

# What Python, JAX and the compiled programs take on the host.
OVERHEAD_BYTES = 1.2e9
_HOST_SHARE = 0.85
# A CPU device runs its lanes one after another, so a wider wave would only hold more memory.
_CPU_LANES_PER_DEVICE = 16
_CPU_WAVE_BYTES = 2.5e9
# Each wave costs some saves, which past this many would outweigh the work of small lanes.
_CPU_WAVES = 100


def size_of(tree: Any) -> int:
    return sum(
        int(np.prod(leaf.shape, dtype=object)) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
    )


def layer_widths(params: Any) -> list[int]:
    """The outputs of each weight matrix. One with an axis of heads counts once for each head."""
    matrices = [leaf.shape for leaf in jax.tree.leaves(params) if leaf.ndim > 1]
    return [shape[-1] for shape in matrices for _ in range(int(np.prod(shape[:-2])))]


@dataclasses.dataclass(frozen=True)
class LaneBytes:
    # While it runs. On a CPU this is all that it needs.
    device: float
    # What a checkpoint holds of it.
    state: float
    # Its environments, if they are on the host.
    environments: float = 0

    @property
    def host(self) -> float:
        """Beside an accelerator: a restore reads the whole wave, and copies it to the devices."""
        return 2 * self.state + self.environments


@dataclasses.dataclass(frozen=True)
class Budget:
    # --memory. None means what the machine has.
    gigabytes: float | None = None

    def free_bytes(self, data_bytes: float) -> float:
        """What is left for lanes, on the host or on each accelerator."""
        asked = self.gigabytes and self.gigabytes * 1e9
        if blocks.on_cpu():
            total, used = asked or _HOST_SHARE * memory.host_bytes(), OVERHEAD_BYTES + data_bytes
        else:
            # The limit is that of XLA's pool, which already leaves part of the card to others.
            pool = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
            if not (pool or asked):
                raise InputError("This device does not say how much memory it has. Give --memory.")
            total, used = min(filter(None, (pool, asked))), data_bytes
        memory.require("The program with its dataset", used, total, "Use less data or more memory.")
        return processes.minimum(total - used)

    def wave_size(
        self, what: str, lanes: int, each: LaneBytes, data_bytes: float, least: int = 1
    ) -> int:
        """How many of `lanes` to run at once. It is an error if `least` do not fit."""
        free, count, lane_bytes = self.free_bytes(data_bytes), jax.device_count(), each.device
        memories = jax.process_count() if blocks.on_cpu() else count
        needed = lane_bytes * -(-least // memories)
        memory.require(what, needed, free, "Make it smaller, or use more memory.")
        fit = int(free // lane_bytes) * memories
        if not blocks.on_cpu():
            free = _HOST_SHARE * memory.host_bytes() - OVERHEAD_BYTES - data_bytes
            free = processes.minimum(free)
            advice = (
                "That is the host's memory, which holds checkpoints as they load. Ask for more."
            )
            memory.require(what, each.host * least, max(free, 0), advice)
            return min(fit, int(free // each.host))
        most = max(_CPU_LANES_PER_DEVICE, lanes // (_CPU_WAVES * count))
        worthwhile = max(min(most, int(_CPU_WAVE_BYTES / count // lane_bytes)), 1)
        return min(fit // count * count or fit, worthwhile * count)
