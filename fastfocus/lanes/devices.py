"""Sets up JAX and the devices that lanes run on."""

import contextlib
import os
import socket
from typing import Any

import jax

from fastfocus import blocks
from fastfocus.config.options import Options
from fastfocus.lanes import program_cache


def bind_address(coordinator: str) -> str:
    """Where process 0 listens: on the address that it is known by, and on no other if possible.

    Debian maps a machine's own name to 127.0.1.1, which no other machine can reach.
    """
    host, _, port = coordinator.rpartition(":")
    with contextlib.suppress(OSError):
        address = socket.gethostbyname(host)
        if address.startswith("127.") and host not in (address, "localhost"):
            return f"0.0.0.0:{port}"
    return coordinator


def prepare(options: Options) -> None:
    """Sets JAX up for training, leaving alone whatever the user has set.

    Each core becomes a device: a lane per core is up to twice as fast as threads in each product.
    """
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    if platforms and "cpu" not in platforms.split(","):  # A callback needs it, even from a GPU.
        jax.config.update("jax_platforms", f"{platforms},cpu")
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
        with contextlib.suppress(RuntimeError):  # JAX is already in use, on the devices it has.
            jax.config.update("jax_num_cpu_devices", blocks.cores())
    program_cache.turn_on()
    if options.coordinator and not jax.distributed.is_initialized():
        jax.config.update("jax_enable_preemption_service", False)  # It would take over SIGTERM.
        jax.distributed.initialize(
            options.coordinator,
            options.processes,
            options.process,
            cluster_detection_method="deactivate",  # Detection would probe cloud metadata.
            coordinator_bind_address=bind_address(options.coordinator),
        )


def compiler_options() -> dict[str, Any]:
    """Those for the programs that run lanes. XLA_FLAGS comes first."""
    flags = os.environ.get("XLA_FLAGS", "")
    # They let XLA put a whole chunk, with its loops, in one CUDA graph.
    options: dict[str, Any] = {
        "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CONDITIONAL,WHILE",
        "xla_gpu_graph_min_graph_size": 1,  # A loop counts as one command, however long its body.
    }
    if blocks.on_cpu():
        options = {"xla_backend_optimization_level": 1}  # It compiles sooner, and runs as fast.
    elif "xla_gpu_enable_command_buffer" in flags:
        return {}
    return {name: value for name, value in options.items() if name not in flags}


def describe() -> str:
    count, first = jax.device_count(), jax.devices()[0]
    spread = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    if first.platform == "cpu":
        return f"CPU, {blocks.cores()} cores as {count} device{'s' * (count > 1)}{spread}"
    return f"{count} x {first.device_kind}{spread}"
