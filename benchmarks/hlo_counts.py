"""Counts what one step of an optimised XLA program launches, moves and waits for.

A step is one pass of the program's outermost loop of traced length, or else the whole program.
Inside it, the host waits to hear each conditional's choice, and whether each pass of a loop of
unknown length is the last. Such a loop is taken to make four passes, and a conditional its branch
that moves the most. Bytes are those of each kernel's operands and results, as if there were no
cache, less the tables of rows (the dataset and replay), of which a kernel reads only a few.
"""

import dataclasses
import functools
import math
import re
from collections.abc import Collection, Iterator

_ASSUMED_PASSES = 4
# They name or regroup memory, and launch nothing.
_BOOKKEEPING = re.compile(
    r"parameter|constant|(get-)?tuple(-element)?|bitcast|after-all|opt-barrier|add-dependency"
    r"|(partition|replica)-id|(async|copy)-done"
)
_OPERATION = re.compile(
    r"\s+(?:ROOT )?%(?P<name>\S+) = (?P<type>\(.*?\)|\S+) (?P<kind>[\w-]+)"
    r"\((?P<operands>[^)]*)\)(?P<attributes>.*)"
)
_NAME = re.compile(r"%([\w.-]+)")


@dataclasses.dataclass(frozen=True)
class Counts:
    kernels: int = 0
    waits: int = 0
    # To cuSOLVER, or for a triangular solve.
    library_calls: int = 0
    callbacks: int = 0
    bytes: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(x + vars(other)[name] for name, x in vars(self).items()))

    def __mul__(self, times: int) -> "Counts":
        return Counts(*(times * x for x in vars(self).values()))


def _bytes_of(type_text: str, tables: Collection[tuple[int, ...]]) -> int:
    total = 0
    for bits, listed in re.findall(r"(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]", type_text):
        shape = [int(length) for length in listed.split(",") if length]
        total += 0 if tuple(shape[-2:]) in tables else math.prod(shape) * int(bits or 8) // 8
    return total


def _targets(operation: re.Match[str], key: str) -> list[str]:
    """The computations that its attributes matching `key` name."""
    listed = re.findall(rf"{key}=(\{{.*?\}}|\S+)", operation["attributes"])
    return _NAME.findall(" ".join(listed))


def _trip_count(loop: re.Match[str]) -> int | None:
    found = re.search(r'"known_trip_count":\{"n":"(\d+)"', loop["attributes"])
    return int(found[1]) if found else None


class Program:
    def __init__(self, text: str, tables: Collection[tuple[int, ...]]) -> None:
        """`text` is a compiled program's `as_text()`. `tables` are the (rows, columns) of each."""
        self._tables = tables
        self._bodies = {
            found["name"]: list(filter(None, map(_OPERATION.match, found["body"].splitlines())))
            for found in re.finditer(
                r"^(?:ENTRY )?%(?P<name>\S+) \(.*\{\n(?P<body>(?: .*\n)*)", text, re.M
            )
        }
        (self._entry,) = re.findall(r"^ENTRY %(\S+)", text, re.M)
        self._counts = functools.cache(lambda name: sum(self._each(name), Counts()))

    def _each(self, computation: str) -> Iterator[Counts]:
        types = {each["name"]: each["type"] for each in self._bodies[computation]}
        for each in self._bodies[computation]:
            if each["kind"] == "while":
                body, known = self._counts(*_targets(each, "body")), _trip_count(each)
                unknown = body * _ASSUMED_PASSES + Counts(waits=_ASSUMED_PASSES + 1)
                yield unknown if known is None else body * known
            elif each["kind"] == "conditional":
                branches = map(self._counts, _targets(each, r"\w+_computations?"))
                yield max(branches, key=lambda branch: branch.bytes) + Counts(waits=1)
            elif each["kind"] == "call":
                yield self._counts(*_targets(each, "to_apply"))
            elif not _BOOKKEEPING.fullmatch(each["kind"]):
                read = (types[name] for name in _NAME.findall(each["operands"]))
                target = " ".join(re.findall(r'custom_call_target="(.*?)"', each["attributes"]))
                yield Counts(
                    kernels=1,
                    library_calls=int("solve" in target.lower()),
                    callbacks=int("callback" in target),
                    bytes=sum(_bytes_of(x, self._tables) for x in (each["type"], *read)),
                )

    def step(self) -> Counts:
        passes = [
            self._counts(*_targets(each, "body"))
            for each in self._bodies[self._entry]
            if each["kind"] == "while" and _trip_count(each) is None
        ]
        return max(passes, key=lambda each: each.kernels) if passes else self._counts(self._entry)


def outside_graphs(thunks: str) -> int:
    """The entries of XLA's dumped list of thunks, taking each CUDA graph as one."""
    count, graph_depth = 0, math.inf
    for indent, kind in re.findall(r"^( *)\d+: (k\w+)", thunks, re.M):
        if len(indent) <= graph_depth:
            count, graph_depth = count + 1, len(indent) if kind == "kCommandBuffer" else math.inf
    return count
