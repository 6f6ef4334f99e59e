"""Skiff in the place of ONNX Runtime 1.32, for inference on a CPU.

To run a package that imports onnxruntime on Skiff, do this before you import the package:

    import sys
    import skiff.onnxruntime
    sys.modules["onnxruntime"] = skiff.onnxruntime

This module has the same contents as `skiff`, but its `__version__` is ONNX Runtime's, for packages
that refuse an old runtime. In your own code, `import skiff as ort` is enough.

What works differently
----------------------
- `intra_op_num_threads` is the option `threads`. The default is one thread, not one for each core.
  The keyword `threads=0` of InferenceSession takes one for each fast core.
- `graph_optimization_level`: ORT_DISABLE_ALL is `optimize=False`, and the others are the default.
- `enable_profiling` records a Chrome trace of each run and of Skiff's steps. Only `end_profiling`
  writes it.
- `add_free_dimension_override_by_name` makes the session show that extent and take no other.
- `set_load_cancellation_flag` is checked before and after the model is loaded, but not meanwhile.
- `RunOptions.terminate` makes its runs raise Cancelled, those in progress too.
- `io_binding()` and `OrtValue` take NumPy arrays, DLPack tensors or addresses. An output is written
  straight into its buffer, or copied there if its extents depend on data.
- `run_async` starts a thread for each call.
- `get_modelmeta()` fills only `graph_name` and `custom_metadata_map` for .ms and .tflite files.
- `set_seed` sets the option `seed` for later sessions. The random numbers are not ONNX Runtime's.
- A session also takes ONNX Runtime's own SessionOptions, but reads only the threads and the level
  of optimization from it. RunOptions must be Skiff's.
- The exceptions in `capi.onnxruntime_pybind11_state` are other names for Skiff's. Fail and
  RuntimeException are Error, InvalidProtobuf and InvalidGraph are InvalidModel, NoSuchFile is
  FileError, and NotImplemented is Unsupported. An index out of range in a run raises RunFailed,
  not InvalidArgument.

What is accepted and has no effect
----------------------------------
- In SessionOptions: `inter_op_num_threads`, `execution_mode`, `execution_order`,
  `enable_cpu_mem_arena`, `enable_mem_pattern`, `enable_mem_reuse`, `use_per_session_threads`,
  `use_deterministic_compute`, the log settings, and overrides by denotation.
- Configuration entries, except the two that are refused below, and
  `session.model_external_initializers_file_folder_path`. That one names the folder with the
  external data of a model that is given as bytes.
- In RunOptions: `only_execute_path_to_fetches`, the log settings and all configuration entries.
- In a session: `provider_options`, providers listed beside CPUExecutionProvider,
  `disabled_optimizers`, `read_config_from_model` and the fallback switches.
- In the module: the telemetry and logger functions, `preload_dlls`, `set_global_thread_pool_sizes`
  and `create_and_register_allocator`.

A misspelt attribute of the options raises AttributeError, as in ONNX Runtime.

What is refused
---------------
- A list of providers without CPUExecutionProvider, and a device other than "cpu", raise
  InvalidArgument.
- Feeding an initializer that is also listed as an input raises InvalidArgument, and
  `get_overridable_initializers()` is empty.
- `register_custom_ops_library` raises Unsupported. Use skiff.Operator instead.
- `add_initializer`, `add_external_initializers`, LoRA adapters, `optimized_model_filepath`, and the
  entries `ep.context_enable` and `session.disable_cpu_ep_fallback` raise Unsupported.

What is absent
--------------
- Sparse tensors, plug-in providers and their devices, model compilation and training.
- The modules `quantization`, `transformers` and `tools`. Optimum imports them, so it does not run
  on Skiff.
"""

import skiff
from skiff import *  # noqa: F403

# The release whose interface Skiff follows.
__version__ = "1.32.0"
# This lets Python find onnxruntime.capi.
__path__ = skiff.__path__
