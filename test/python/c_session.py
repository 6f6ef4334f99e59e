"""A session through libskiff's C API, for what takes more than one run."""

import ctypes

import numpy as np

TYPES = {0: "float32", 2: "int8", 3: "int32", 4: "uint8", 17: "int64", 18: "bool"}
Size = ctypes.c_size_t


class TensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("dims", ctypes.POINTER(ctypes.c_int64)),
    )


class StepInfo(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("op", ctypes.c_char_p))


class SkiffError(Exception):
    pass


class CSession:
    """Options are keywords; a list gives one several times."""

    def __init__(self, build, path, sibling=None, **settings):
        self.library = ctypes.CDLL(str(build / "lib" / "libskiff.so"))
        self.library.skiff_last_error.restype = ctypes.c_char_p
        options, self.handle = ctypes.c_void_p(), ctypes.c_void_p()
        self.model = sibling.model if sibling else ctypes.c_void_p()
        self.call("options_create", ctypes.byref(options))
        for name, values in settings.items():
            for value in values if isinstance(values, list) else [values]:
                self.call("options_set", options, name.encode(), str(value).encode())
        if not sibling:
            self.call("model_load_file", str(path).encode(), options, ctypes.byref(self.model))
        self.call("session_create", self.model, options, ctypes.byref(self.handle))
        self.library.skiff_options_destroy(options)
        if sibling:
            self("share_state", sibling.handle)

    def call(self, name, *arguments):
        if getattr(self.library, f"skiff_{name}")(*arguments) != 0:
            raise SkiffError(self.library.skiff_last_error().decode())

    def __call__(self, name, *arguments):
        self.call(f"session_{name}", self.handle, *arguments)

    def ask(self, kind, name, *arguments):
        answer = kind()
        self(name, *arguments, ctypes.byref(answer))
        return answer

    def feed(self, inputs):
        codes = {name: code for code, name in TYPES.items()}
        for name, given in inputs.items():
            value = np.asarray(given, order="C")
            index = self.ask(Size, "find_input", name.encode())
            dims = (ctypes.c_int64 * value.ndim)(*value.shape)
            self("set_input_shape", index, dims, Size(value.ndim))
            data = ctypes.c_void_p(value.ctypes.data)
            self("set_input", index, codes[value.dtype.name], data, Size(value.nbytes))

    def output(self, index):
        if not self.ask(ctypes.c_int, "output_produced", Size(index)).value:
            return None
        info = self.ask(ctypes.POINTER(TensorInfo), "output_info", Size(index)).contents
        result = np.empty(info.dims[: info.rank], TYPES[info.type])
        self("copy_output", Size(index), ctypes.c_void_p(result.ctypes.data), Size(result.nbytes))
        return result

    def run(self, inputs):
        """Returns the first output."""
        self.feed(inputs)
        self("run")
        return self.output(0)

    def ops(self):
        steps = range(self.ask(Size, "step_count").value)
        infos = (self.ask(ctypes.POINTER(StepInfo), "step_info", Size(step)) for step in steps)
        return [info.contents.op.decode() for info in infos]

    def save(self):
        size = self.ask(Size, "save_state", None, Size(0))
        saved = ctypes.create_string_buffer(size.value)
        self.ask(Size, "save_state", saved, size)
        return saved.raw

    def restore(self, saved):
        self("restore_state", saved, Size(len(saved)))
