"""What a caller can decide about a compile."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ge.passes import PassOptions


class Limits(NamedTuple):
    """What one model may use of a device."""

    streams: int = 1024
    events: int = 65536
    tasks_per_stream: int = 1 << 20


@dataclass(frozen=True)
class CompileOptions:
    device: str = "cpu"  # its kind, which chooses the engine
    cores: int = 1  # that one run may use; parallel streams need more than one
    single_stream: bool = False
    reuse_memory: bool = True
    half_weights: bool = False  # the weights of products are stored as float16, where they fit
    half_precision: bool = False  # and on CUDA their operands and results too
    reference_kernels: bool = False  # built-in operators all run by their NumPy references
    limits: Limits = field(default_factory=Limits)
    passes: PassOptions = field(default_factory=PassOptions)
    variable_offsets: Mapping[str, int] = field(default_factory=dict)  # by node name
