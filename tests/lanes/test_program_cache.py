import os
import subprocess
import sys

import jax
import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import sys
import jax, numpy as np
from fastfocus.lanes import program_cache
from fastfocus.physics.callbacks import on_host

program_cache.turn_on()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
like, factor = jax.ShapeDtypeStruct((2,), "f4"), float(sys.argv[1])
print(jax.jit(lambda x: on_host(lambda x: factor * x, x + 1, like))(np.ones(2, "f4")))
"""


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="Later versions need no help.")
def test_a_cached_program_calls_the_function_of_the_process_that_loads_it(tmp_path):
    env, stored = os.environ | {"FASTFOCUS_CACHE": str(tmp_path)}, []
    for factor, expected in (("2", "[4. 4.]"), ("3", "[6. 6.]")):
        line = [sys.executable, "-W", "error::UserWarning", "-c", SCRIPT, factor]
        assert subprocess.check_output(line, env=env, text=True).strip() == expected
        stored.append(
            {x: x.stat().st_mtime_ns for x in tmp_path.glob("compiled/*-callbacks-cache")}
        )
    assert len(stored[0]) == 1 and stored[0] == stored[1]
