"""Keeps compiled programs on disk, so that a second start does not compile them again."""

import functools
import time
import types
from typing import Any

import jax

from fastfocus.files import cache_folder, is_writable


@functools.cache
def _also_those_with_callbacks() -> None:
    """Later versions of JAX do this themselves. Delete it when 0.10 is no longer supported.

    JAX 0.10 compiles a program that calls the host, as every one on the C engine does, at each
    start, although its jaxlib can load one. This takes over JAX's private step after a cache miss.
    """
    from jax._src import compiler

    private: Any = compiler
    as_in_jax = private._compile_and_write_cache

    def after_a_miss(backend: Any, *given: Any) -> Any:
        _, devices, options, callbacks, name, key = given
        if not callbacks:
            return as_in_jax(backend, *given)
        key += "-callbacks"  # JAX itself would load it without them.
        load = functools.partial(backend.deserialize_executable, host_callbacks=callbacks)
        loader = types.SimpleNamespace(
            deserialize_executable=load, runtime_type=backend.runtime_type
        )
        program, _ = private._cache_read(name, key, options, loader, devices)
        if program is None:
            began = time.monotonic()
            program = private.backend_compile_and_load(backend, *given[:4])
            private._cache_write(key, time.monotonic() - began, name, backend, program, ())
        return program

    private._compile_and_write_cache = after_a_miss


def turn_on() -> None:
    """In fastfocus's cache folder, unless the user has given JAX one."""
    folder = cache_folder() / "compiled"
    if jax.config.jax_compilation_cache_dir is None and is_writable(folder):  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    if jax.__version__ == "0.10.2":
        _also_those_with_callbacks()
