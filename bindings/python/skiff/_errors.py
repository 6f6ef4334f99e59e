"""An exception for each status of the C API."""


class Error(Exception):
    """Anything that Skiff refuses or fails at."""


class InvalidArgument(Error, ValueError):
    """An input, a name or an option is wrong."""


class InvalidModel(Error):
    """The file is damaged or is no model."""


class InputMismatch(InvalidArgument, InvalidModel):
    """The model cannot take these input shapes, or these values of an input that decides a shape.

    An example is a picture that is too small for the model's convolutions. It is an InvalidModel
    only for the sake of programs that catch it as one, so catch it first to tell the two apart.
    """


class Unsupported(Error):
    """The model may be right, but Skiff cannot compute it."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class OutOfMemory(Error, MemoryError):
    """The system has too little memory."""


class LimitExceeded(Error):
    """The model needs more than a limit or the memory budget allows."""


class RunFailed(Error):
    """The data broke a rule, as an index out of range does."""


class Cancelled(Error):
    """The run was cancelled or passed its deadline."""


class WrongCall(InvalidArgument, RuntimeError):
    """A wrong use of ONNX Runtime's interface, for which that raises a RuntimeError."""


class NeverRaised(Error):
    """Stands for those of ONNX Runtime's exceptions that have no cause in Skiff."""


BY_STATUS: dict[str, type[Error]] = {
    "invalid_argument": InvalidArgument,
    "invalid_model": InvalidModel,
    "unsupported": Unsupported,
    "io_error": FileError,
    "out_of_memory": OutOfMemory,
    "limit_exceeded": LimitExceeded,
    "run_failed": RunFailed,
    "cancelled": Cancelled,
    "busy": Error,
    "internal": Error,
}
