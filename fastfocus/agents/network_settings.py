"""The settings of the networks that SAC and IQL use."""

import dataclasses
import math
from typing import Any, Literal

from fastfocus.config.declaring import declare
from fastfocus.config.learners import PRETRAINING, EnsembleSettings
from fastfocus.config.needs import Need

_LAYER_NORM = Need.of_learner("with agent.layer_norm", lambda agent: agent.layer_norm)
_SIXTEEN_BITS = Need.of_learner(
    _LAYER_NORM.words, lambda agent: agent.layer_norm or agent.precision == "float32"
)
_ORTHOGONAL = Need.of_learner(
    "when agent.initializer is orthogonal", lambda agent: agent.initializer == "orthogonal"
)


class NetworkSettings(EnsembleSettings):
    heads: int = 10
    replacement: bool = True
    # Widths of each critic head's hidden layers.
    critic_hidden: tuple[int, ...] = declare(
        (256, 256, 256, 256), PRETRAINING, fixed=True, longest=100
    )
    # Widths of the actor's hidden layers.
    actor_hidden: tuple[int, ...] = declare((256, 256), PRETRAINING, fixed=True, longest=100)
    # Put a LayerNorm in each hidden layer.
    layer_norm: bool = declare(True, PRETRAINING, fixed=True)
    # With layer-norm: put one in the actor's hidden layers too. RLPD does not.
    actor_layer_norm: bool = declare(True, PRETRAINING, fixed=True, needs=_LAYER_NORM)
    # Give all heads one output layer, as WSRL does.
    shared_output: bool = declare(True, PRETRAINING, fixed=True)
    # How weights start: orthogonal, as in WSRL and IQL, or Xavier's uniform, as in RLPD.
    initializer: Literal["orthogonal", "xavier"] = declare("orthogonal", PRETRAINING, fixed=True)
    # The gain of the last hidden layer's orthogonal initialisation. Other layers have sqrt(2).
    last_gain: float = declare(0.01, PRETRAINING, fixed=True, positive=True, needs=_ORTHOGONAL)
    # Gain of the output layers' orthogonal initialisation. A small one starts Q and actions near 0.
    output_gain: float = declare(
        math.sqrt(2), PRETRAINING, fixed=True, positive=True, needs=_ORTHOGONAL
    )
    # The logarithm of the policy's standard deviation at the start.
    initial_log_std: float = declare(0.0, PRETRAINING, fixed=True, lowest=-5, highest=2)
    # Let the policy's standard deviation depend on the state.
    state_std: bool = declare(False, PRETRAINING, fixed=True)
    # Type of the activations in networks that have LayerNorm. auto is float16 on an accelerator and
    # float32 on a CPU. Weights, sums, first layers, outputs and the audit are always float32.
    precision: Literal["auto", "float32", "float16", "bfloat16"] = declare(
        "auto", PRETRAINING, needs=_SIXTEEN_BITS, sizes_work=True
    )

    @property
    def in_16_bits(self) -> bool:
        return self.layer_norm and self.precision in ("float16", "bfloat16")

    @property
    def number_type(self) -> str:
        return self.precision if self.in_16_bits else "float32"

    def automatic(self, on_cpu: bool) -> dict[str, Any]:
        return {"precision": "float16" if self.layer_norm and not on_cpu else "float32"}

    def in_float32(self) -> "NetworkSettings":
        return dataclasses.replace(self, precision="float32")
