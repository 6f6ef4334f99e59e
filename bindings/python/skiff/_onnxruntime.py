"""ONNX Runtime's providers and process-wide settings, for programs that were written for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from . import _skiff
from ._errors import InvalidArgument, WrongCall
from ._options import Option

CPU = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

# Options for every session from now on, unless it is given others.
session_defaults: dict[str, Option] = {}


@dataclass(frozen=True)
class ModelMetadata:
    graph_name: str
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 2**63 - 1
    """The largest int64 where the model gives none."""


def get_available_providers() -> list[str]:
    return [CPU]


def get_all_providers() -> list[str]:
    return [CPU]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return _skiff.version()


def get_build_info() -> str:
    return f"Skiff {_skiff.version()}"


def has_collective_ops() -> bool:
    return False


def check_providers(providers: Providers | None) -> None:
    if isinstance(providers, str):
        raise InvalidArgument(f"providers is a list, such as [{CPU!r}], or None")
    names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
    if names and CPU not in names:
        raise InvalidArgument(f"Skiff runs on the CPU, not on {names}")


def set_seed(seed: int, /) -> None:
    """The option `seed` for the sessions that are created from now on."""
    session_defaults["seed"] = int(seed) % 2**64


# What follows tunes parts of ONNX Runtime that Skiff does not have.


def disable_telemetry_events() -> None:
    """Has no effect: Skiff has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: Skiff has no telemetry."""


def set_default_logger_severity(level: int, /) -> None:
    """Has no effect: Skiff logs nothing."""


def set_default_logger_verbosity(level: int, /) -> None:
    """Has no effect: Skiff logs nothing."""


def set_default_logger_callback(callback: Callable[..., object] | None, *more: object) -> None:
    """Has no effect: Skiff logs nothing."""


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Has no effect: each session has its own threads."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect: Skiff loads no libraries."""


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType

    def __post_init__(self) -> None:
        check_device(self.name)


class OrtArenaCfg:
    """Has no effect: the option memory_budget bounds Skiff's arena."""

    def __init__(self, *settings: int | Mapping[str, int]) -> None:
        pass


def create_and_register_allocator(memory: OrtMemoryInfo, arena: OrtArenaCfg | None, /) -> None:
    """Has no effect: each session has its own arena."""


def check_device(name: str) -> None:
    if name.lower() != "cpu":
        raise WrongCall(f"Skiff keeps its tensors on the CPU, not on {name!r}")
