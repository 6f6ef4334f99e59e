"""ONNX Runtime's SessionOptions, and what they mean to Skiff."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NoReturn

from ._errors import Cancelled, InvalidArgument, Unsupported, WrongCall
from ._onnxruntime import check_providers
from ._options import FilePath, Option

EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"

# Switches among the configuration's entries that a program would miss if they were ignored.
_REFUSED_SWITCHES = {
    "ep.context_enable": "Skiff writes no compiled model; see skiff.convert and the option cache",
    "session.disable_cpu_ep_fallback": "Skiff runs only on the CPU",
}


class GraphOptimizationLevel(IntEnum):
    """Skiff has two levels: ORT_DISABLE_ALL is optimize=False, and the others are the default."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class ConfigEntries(dict[str, str]):
    """Raises what ONNX Runtime raises for a wrong entry or a missing one."""

    def __setitem__(self, key: str, value: str) -> None:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"an entry's key and value are strings, not {key!r} and {value!r}")
        super().__setitem__(key, value)

    def __missing__(self, key: str) -> NoReturn:
        raise WrongCall(f"the options have no entry {key!r}")


class _SetByMethods:
    """The part of SessionOptions that is no field, so that dataclasses.asdict leaves it out."""

    __slots__ = ("_entries", "_extents", "_has_providers", "_load_cancelled")

    def __post_init__(self) -> None:
        self._entries = ConfigEntries()
        self._extents: dict[str, int] = {}
        self._has_providers = False
        self._load_cancelled = False

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        if key in _REFUSED_SWITCHES and value == "1":
            raise Unsupported(f"{key}: {_REFUSED_SWITCHES[key]}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, extent: int, /) -> None:
        """The session then shows this extent for every axis of that name, and takes no other."""
        self._extents[name] = int(extent)

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int, /) -> None:
        """Has no effect: Skiff plans for the shapes that it is fed."""

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        check_providers([name])
        self._has_providers = True

    def has_providers(self) -> bool:
        return self._has_providers

    def set_load_cancellation_flag(self, cancelled: bool, /) -> None:
        """Creating a session then raises Cancelled, before the model is loaded or after."""
        self._load_cancelled = cancelled


@dataclass(slots=True)
class SessionOptions(_SetByMethods):
    """Skiff's own options are keywords of InferenceSession, which go before these.

    Most attributes only tune ONNX Runtime, and have no effect. The help of skiff.onnxruntime lists
    them.
    """

    intra_op_num_threads: int = 0
    """The option `threads`; 0 leaves it as it is."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    """ORT_DISABLE_ALL is optimize=False."""
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    """Times the steps of each run, for InferenceSession.end_profiling."""
    profile_file_prefix: str = "onnxruntime_profile_"
    """The start of the path that end_profiling writes to."""
    optimized_model_filepath: FilePath = ""
    """A session is refused unless this is empty."""

    def register_custom_ops_library(self, path: FilePath, /) -> NoReturn:
        raise Unsupported(f"Skiff cannot load ONNX Runtime's custom operators from {path!r}")

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise Unsupported(
            "Skiff takes weights only from the model's files; to share them between sessions, "
            "create those from one skiff.Model"
        )

    add_external_initializers = add_initializer
    add_external_initializers_from_files_in_memory = add_initializer

    def _own_options(self) -> dict[str, Option]:
        if self.optimized_model_filepath:
            raise Unsupported(
                "optimized_model_filepath: Skiff cannot write an optimized ONNX model; "
                "skiff.convert writes a .ms file, and the option cache keeps packed weights"
            )
        unoptimized = int(self.graph_optimization_level) == GraphOptimizationLevel.ORT_DISABLE_ALL
        return {
            "threads": self.intra_op_num_threads or None,
            "optimize": False if unoptimized else None,
            "time_steps": self.enable_profiling or None,
        }

    def _check_not_cancelled(self) -> None:
        if self._load_cancelled:
            raise Cancelled("loading the model was cancelled")


def as_session_options(given: SessionOptions | None) -> SessionOptions:
    """Also takes ONNX Runtime's own class, of which the threads and the level count."""
    if given is None or isinstance(given, SessionOptions):
        return given or SessionOptions()
    if not hasattr(given, "intra_op_num_threads"):
        raise InvalidArgument(
            f"sess_options is a SessionOptions, not a {type(given).__name__}; "
            "give Skiff's options as keywords, such as threads=2"
        )
    return SessionOptions(given.intra_op_num_threads, given.graph_optimization_level)
