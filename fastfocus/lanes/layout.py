"""Adds the lane axis to functions written for one lane, and shards it over devices."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fastfocus.lanes.devices import compiler_options
from fastfocus.lanes.processes import to_host
from fastfocus.replay.buffer import Buffer

Tree = TypeVar("Tree")
Item = TypeVar("Item")
Result = TypeVar("Result")
_LANE, _DEVICE = "lane", "device"


def most_of_any_lane(count: jax.Array) -> jax.Array:
    """One answer for all the lanes of a device, so that a loop of that length is not masked."""
    return jax.lax.pmax(count.astype("int32"), _LANE)


def any_lane(flag: jax.Array) -> jax.Array:
    """One answer for all the lanes of a device, so that a `cond` on it really skips its work."""
    return most_of_any_lane(flag) > 0


def stack(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def take(tree: Tree, index: Any) -> Tree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def split_evenly(items: Sequence[Item], most: int, multiple: int = 1) -> list[Sequence[Item]]:
    """As few waves as hold at most `most` items each, of one size but for the last."""
    if not items:
        return []
    waves = -(-len(items) // most)
    size = min(-(-len(items) // (waves * multiple)) * multiple, most)
    return [items[start : start + size] for start in range(0, len(items), size)]


@dataclasses.dataclass(frozen=True)
class Layout:
    """`width` lanes over some devices. Fewer lanes are padded with copies of the last."""

    mesh: Mesh
    width: int

    @classmethod
    def of(cls, lanes: int, devices: Sequence[Any]) -> "Layout":
        each = -(-lanes // len(devices))
        if jax.process_count() == 1:
            devices = devices[: -(-lanes // each)]
        return cls(Mesh(np.array(devices), (_DEVICE,)), each * len(devices))

    def put(self, tree: Tree) -> Tree:
        """Host arrays with a leading lane axis, onto the devices."""
        sharding = NamedSharding(self.mesh, PartitionSpec(_DEVICE))

        def put_leaf(leaf: np.ndarray) -> jax.Array:
            source = np.minimum(np.arange(self.width), len(leaf) - 1)
            shape = (self.width, *leaf.shape[1:])

            def shard(at: Any) -> np.ndarray:
                return leaf[source[at[0]]]

            return jax.make_array_from_callback(shape, sharding, shard)

        return jax.tree.map(put_leaf, tree)

    def shapes(self, tree: Tree, own: bool = True) -> Tree:
        """What to compile for: one lane's arrays as `put` would place them, or shared arrays."""
        sharding = NamedSharding(self.mesh, PartitionSpec(*[_DEVICE] * own))
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                (self.width,) * own + x.shape, x.dtype, sharding=sharding
            ),
            tree,
        )

    def get(self, tree: Any, lanes: int) -> Any:
        """The first `lanes` lanes, on the host."""
        return take(to_host(tree), slice(lanes))

    def compile(
        self, method: Callable[..., Result], lane_args: int, donate: bool = False
    ) -> Callable[..., Result]:
        """Compiles a loop's method over lanes. Its first `lane_args` arguments have a lane axis.

        The rest are shared by all lanes. `donate` gives up the first argument's memory. Equal
        loops share the program, so later waves and later jobs of a process do not compile again.
        """
        bound: Any = method
        return _over_lanes(self.mesh, bound.__self__, bound.__func__, lane_args, donate)


# A CPU's program holds hundreds of memory mappings, and Linux allows a process 65,530. With 128
# programs kept, one crashed.
@functools.lru_cache(maxsize=32)
def _over_lanes(mesh: Mesh, loop: Hashable, method: Any, lane_args: int, donate: bool) -> Any:
    def program(*args: Any) -> Any:
        own = [index < lane_args for index in range(len(args))]
        axes = tuple(0 if is_own else None for is_own in own)
        return jax.shard_map(
            jax.vmap(functools.partial(method, loop), axes, axis_name=_LANE),
            mesh=mesh,
            in_specs=tuple(PartitionSpec(*[_DEVICE] * is_own) for is_own in own),
            out_specs=PartitionSpec(_DEVICE),
            check_vma=False,
        )(*args)

    program.__name__ = f"{type(loop).__name__}_{method.__name__}"
    sharding = NamedSharding(mesh, PartitionSpec(_DEVICE))
    return jax.jit(
        program,
        donate_argnums=(0,) if donate else (),
        out_shardings=sharding,
        compiler_options=compiler_options(),
    )


class SharedRows:
    """The dataset, once on each device whatever the layouts. CPU devices share the host's."""

    def __init__(self, rows: np.ndarray, last: np.ndarray) -> None:
        self.shape, buffer = rows.shape, Buffer(rows, last, np.int32(len(rows)))  # type: ignore[arg-type]
        self._on = functools.cache(lambda device: jax.device_put(buffer, device, may_alias=True))

    def on(self, layout: Layout) -> Buffer:
        sharding = NamedSharding(layout.mesh, PartitionSpec())

        def shared(*copies: jax.Array) -> jax.Array:
            return jax.make_array_from_single_device_arrays(copies[0].shape, sharding, list(copies))

        return jax.tree.map(shared, *map(self._on, layout.mesh.local_devices))
