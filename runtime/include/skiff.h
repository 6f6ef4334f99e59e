/* Skiff runs neural networks on ARM and x86 CPUs.
 *
 *   load a model -> create a session -> set its inputs -> run -> read its outputs
 *
 * Errors.  Every call that can fail returns a status and leaves a message for skiff_last_error().
 *   A null pointer, a bad index or a call out of order is such a failure. No call aborts, throws or
 *   prints, and a session stays usable after a failure.
 * Ownership.  What a create or load function gives is the caller's to destroy, in any order; on
 *   failure it gives NULL, and destroying NULL does nothing. Every const pointer that comes back is
 *   the library's. Arguments are not kept, unless the function says so.
 * Text.  All strings are UTF-8, paths on Windows too.
 * Threads.  Any number of threads may share a model. A session serves one thread at a time: a call
 *   that meets another returns SKIFF_BUSY. Cancelling is always allowed, as is counting or finding
 *   inputs and outputs.
 * Growth.  Later versions add functions, options and enum values, and append fields to the info
 *   structs, which only the library allocates. They also append fields to a struct that starts with
 *   struct_size, and still take it at its earlier sizes: the fields that it lacks count as 0.
 */
#ifndef SKIFF_H_
#define SKIFF_H_

#include <stddef.h>
#include <stdint.h>

/* The version of this header, and the one place that states it: CMake and pip read these lines. */
#define SKIFF_VERSION_MAJOR 0
#define SKIFF_VERSION_MINOR 1
#define SKIFF_VERSION_PATCH 0

/* "major.minor.patch" */
#define SKIFF_VERSION_STRING        \
  SKIFF_QUOTE_(SKIFF_VERSION_MAJOR) \
  "." SKIFF_QUOTE_(SKIFF_VERSION_MINOR) "." SKIFF_QUOTE_(SKIFF_VERSION_PATCH)
#define SKIFF_QUOTE_(macro) SKIFF_QUOTE_TOKEN_(macro)
#define SKIFF_QUOTE_TOKEN_(token) #token

/* Also for #if. */
#define SKIFF_VERSION_AT_LEAST(major, minor, patch)                 \
  (SKIFF_VERSION_MAJOR != (major)   ? SKIFF_VERSION_MAJOR > (major) \
   : SKIFF_VERSION_MINOR != (minor) ? SKIFF_VERSION_MINOR > (minor) \
                                    : SKIFF_VERSION_PATCH >= (patch))

#if defined(_WIN32) && defined(SKIFF_BUILDING_DLL)
#define SKIFF_API __declspec(dllexport)
#elif defined(_WIN32)
#define SKIFF_API /* functions need no dllimport */
#else
#define SKIFF_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
/* So that C++ may hold any value that a C caller passes. */
#define SKIFF_ENUM_BASE : int
extern "C" {
#else
#define SKIFF_ENUM_BASE
#endif

/* ---- Errors, types and the CPU ---- */

typedef enum skiff_status SKIFF_ENUM_BASE {
  SKIFF_OK = 0,
  SKIFF_INVALID_ARGUMENT = 1, /* also a call out of order, and inputs that do not fit */
  SKIFF_INVALID_MODEL = 2,    /* it is wrong whatever its inputs */
  SKIFF_UNSUPPORTED = 3,      /* the model may be right, but Skiff cannot compute it */
  SKIFF_IO_ERROR = 4,
  SKIFF_OUT_OF_MEMORY = 5,
  SKIFF_LIMIT_EXCEEDED = 6, /* a limit or the memory budget */
  SKIFF_RUN_FAILED = 7,     /* the data broke a rule, as an index out of range does */
  SKIFF_CANCELLED = 8,      /* by skiff_session_cancel() or the deadline */
  SKIFF_BUSY = 9,
  SKIFF_INTERNAL = 10
} skiff_status;

typedef enum skiff_type SKIFF_ENUM_BASE {
  SKIFF_FLOAT32 = 0,
  SKIFF_FLOAT16 = 1,
  SKIFF_INT8 = 2,
  SKIFF_INT32 = 3,
  SKIFF_UINT8 = 4,
  SKIFF_UINT32 = 8,
  SKIFF_UNKNOWN_TYPE = 16, /* of some outputs, until the session is prepared */
  SKIFF_INT64 = 17,
  SKIFF_BOOL = 18, /* one byte */
  SKIFF_INT16 = 19,
  SKIFF_UINT16 = 20,
  SKIFF_UINT64 = 21,
  SKIFF_FLOAT64 = 22,
  SKIFF_BFLOAT16 = 23
} skiff_type;

/* The SKIFF_VERSION_STRING of the library, which may be later than that of this header. */
SKIFF_API const char* skiff_version(void);

/* Why this thread's latest failed call failed, or "". Valid until its next failure. */
SKIFF_API const char* skiff_last_error(void);

SKIFF_API const char* skiff_status_name(skiff_status status);
SKIFF_API const char* skiff_type_name(skiff_type type);
/* The bytes of one element, or 0. */
SKIFF_API size_t skiff_type_size(skiff_type type);

/* Caps the instruction set for the whole process: "portable", "avx2", "avxvnni", "avx512",
 * "avx512vnni", "neon", "neondot" or "neoni8mm". Fails if the CPU lacks it, and after the first
 * load or skiff_isa(). */
SKIFF_API skiff_status skiff_set_isa(const char* name);
/* The instruction set in use, or "" if the CPU cannot be identified. */
SKIFF_API const char* skiff_isa(void);

/* ---- Options ---- */

/* Settings by name, such as "threads", "memory_budget", "policy", "cache" and "max_nodes";
 * docs/options.md lists them. Wherever options are passed they are copied, and may be NULL. */
typedef struct skiff_options skiff_options;

SKIFF_API skiff_status skiff_options_create(skiff_options** options);
SKIFF_API void skiff_options_destroy(skiff_options* options);
SKIFF_API skiff_status skiff_options_set(skiff_options* options, const char* name,
                                         const char* value);
SKIFF_API skiff_status skiff_options_set_int(skiff_options* options, const char* name,
                                             int64_t value);

/* ---- Models ---- */

/* A verified .ms file and its packed weights. `skiff convert` makes one from ONNX or TFLite. */
typedef struct skiff_model skiff_model;

/* Maps the file. Until the model and its sessions are destroyed, the file may be deleted or
 * replaced by a rename, but not written to. One of up to 256 KiB is copied instead. A larger one
 * holds a descriptor, and if its size changes, creating, preparing and running give SKIFF_IO_ERROR.
 */
SKIFF_API skiff_status skiff_model_load_file(const char* path, const skiff_options* options,
                                             skiff_model** model);

/* Borrows the bytes: they must stay unchanged until the model and its sessions are destroyed. */
SKIFF_API skiff_status skiff_model_load_memory(const void* data, size_t size,
                                               const skiff_options* options, skiff_model** model);

/* Maps `length` bytes at `offset`, as for an uncompressed asset in an APK; a length of 0 means the
 * rest of the file. The descriptor stays the caller's, who may close it at once.
 * On Windows, where each C runtime numbers its own descriptors, give HandleToLong() of a HANDLE. */
SKIFF_API skiff_status skiff_model_load_descriptor(int descriptor, uint64_t offset, uint64_t length,
                                                   const skiff_options* options,
                                                   skiff_model** model);

/* Sessions keep alive what they need of their model. */
SKIFF_API void skiff_model_destroy(skiff_model* model);

/* The graphs among which the option "entry" chooses. Strings live as long as the model, and are
 * NULL where there is no such entry or key. */
SKIFF_API size_t skiff_model_entry_count(const skiff_model* model);
SKIFF_API const char* skiff_model_entry_name(const skiff_model* model, size_t index);
SKIFF_API const char* skiff_model_metadata(const skiff_model* model, const char* key);
/* The keys are in the order of their bytes. */
SKIFF_API size_t skiff_model_metadata_count(const skiff_model* model);
SKIFF_API const char* skiff_model_metadata_key(const skiff_model* model, size_t index);

/* ---- Sessions ---- */

/* One entry of a model, with its own arena, threads and input shapes. */
typedef struct skiff_session skiff_session;

/* The options add to those that the model was loaded with, and may not change one that only
 * loading reads. Where the model fixes all its shapes, this also prepares. */
SKIFF_API skiff_status skiff_session_create(const skiff_model* model, const skiff_options* options,
                                            skiff_session** session);
/* Fails only with SKIFF_BUSY, and then destroys nothing. */
SKIFF_API skiff_status skiff_session_destroy(skiff_session* session);

/* Binds a plan to the current input shapes, and compiles one if none fits. Optional: a run prepares
 * when it has to. Beyond that, a run allocates only for extents that depend on data and that are
 * too large to plan for; the options "max_extent" and "prepared_only" rule that out. */
SKIFF_API skiff_status skiff_session_prepare(skiff_session* session);

SKIFF_API skiff_status skiff_session_run(skiff_session* session);

/* What changing shapes have cost the session so far. Later releases may add fields at the end. */
typedef struct skiff_plan_info {
  uint64_t compiles;   /* plans that it has compiled, the first included */
  double bind_seconds; /* spent in fitting a plan that it had to new input shapes */
} skiff_plan_info;

/* The info lives as long as the session, and is brought up to date when it is asked for again. */
SKIFF_API skiff_status skiff_session_plan_info(skiff_session* session,
                                               const skiff_plan_info** info);

/* Ends the run or prepare in progress, if any, with SKIFF_CANCELLED. Any thread may call it. */
SKIFF_API skiff_status skiff_session_cancel(skiff_session* session);

/* ---- Inputs and outputs ---- */

/* Elements are row-major, in the layout of the source model. */
typedef struct skiff_tensor_info {
  const char* name;
  skiff_type type;
  int32_t rank;                 /* -1 while it is not known */
  const int64_t* dims;          /* as of now; -1 for an extent that is not known yet */
  const char* const* dim_names; /* one for each axis; "" where the model gives none */
  size_t bytes;                 /* 0 while the shape is not known */

  /* real = scale * (q - zero_point). There are no pairs if the tensor is not quantized, else one,
   * or one for each position along quantized_axis. */
  size_t scale_count;
  const float* scales;
  const int32_t* zero_points;
  int32_t quantized_axis;
} skiff_tensor_info;

/* The inputs and outputs of an entry as the file declares them, in a session's order. `entry` is an
 * index, and 0 is the default one; a count is 0 where there is no such entry. What only a plan can
 * tell is not known here. The info lives as long as the model, and never changes. */
SKIFF_API size_t skiff_model_input_count(const skiff_model* model, size_t entry);
SKIFF_API size_t skiff_model_output_count(const skiff_model* model, size_t entry);
SKIFF_API skiff_status skiff_model_input_info(const skiff_model* model, size_t entry, size_t index,
                                              const skiff_tensor_info** info);
SKIFF_API skiff_status skiff_model_output_info(const skiff_model* model, size_t entry, size_t index,
                                               const skiff_tensor_info** info);

SKIFF_API size_t skiff_session_input_count(const skiff_session* session);
SKIFF_API size_t skiff_session_output_count(const skiff_session* session);
SKIFF_API skiff_status skiff_session_find_input(const skiff_session* session, const char* name,
                                                size_t* index);
SKIFF_API skiff_status skiff_session_find_output(const skiff_session* session, const char* name,
                                                 size_t* index);

/* The info lives as long as the session, and is brought up to date when it is asked for again.
 * An output whose extents depend on data shows its capacity before a run, and its extents after.
 * Where it has no capacity, asking between skiff_session_prepare and a run takes as long as a run,
 * and needs the inputs set; at other times such an extent is -1. */
SKIFF_API skiff_status skiff_session_input_info(skiff_session* session, size_t index,
                                                const skiff_tensor_info** info);
SKIFF_API skiff_status skiff_session_output_info(skiff_session* session, size_t index,
                                                 const skiff_tensor_info** info);

/* For an input whose shape the model leaves open. A new shape forgets the input's data. */
SKIFF_API skiff_status skiff_session_set_input_shape(skiff_session* session, size_t index,
                                                     const int64_t* dims, size_t rank);

/* Copies the elements, which stay for later runs. `type` and `bytes` must be the input's. */
SKIFF_API skiff_status skiff_session_set_input(skiff_session* session, size_t index,
                                               skiff_type type, const void* data, size_t bytes);

/* The same without a copy: every run reads the buffer, which must live until the input is set,
 * bound or reshaped again, or until the last run. It needs no alignment and no padding. */
SKIFF_API skiff_status skiff_session_bind_input(skiff_session* session, size_t index,
                                                skiff_type type, const void* data, size_t bytes);

/* Every run writes the output to the buffer, until another one or NULL is bound. */
SKIFF_API skiff_status skiff_session_bind_output(skiff_session* session, size_t index, void* data,
                                                 size_t capacity);

/* The result of the latest run, which must have succeeded. It is valid until the next call that
 * sets, binds, prepares, runs, or resets, restores or shares state, on this session or one that
 * shares its state. `bytes` may be NULL. */
SKIFF_API skiff_status skiff_session_output_data(skiff_session* session, size_t index,
                                                 const void** data, size_t* bytes);
SKIFF_API skiff_status skiff_session_copy_output(skiff_session* session, size_t index, void* data,
                                                 size_t capacity);

/* ---- Camera frames ---- */

typedef enum skiff_pixel_format SKIFF_ENUM_BASE {
  SKIFF_PIXELS_RGBA = 1,
  SKIFF_PIXELS_BGRA = 2,
  SKIFF_PIXELS_RGB = 3,
  SKIFF_PIXELS_BGR = 4,
  SKIFF_PIXELS_GREY = 5,
  SKIFF_PIXELS_NV12 = 6, /* a plane of Y, and one of U and V in turn at half the size */
  SKIFF_PIXELS_NV21 = 7  /* the same with V first */
} skiff_pixel_format;

/* How Y, U and V stand for red, green and blue. */
typedef enum skiff_yuv_matrix SKIFF_ENUM_BASE {
  SKIFF_YUV_BT601 = 0, /* JPEG, and video of standard definition */
  SKIFF_YUV_BT709 = 1  /* HD video */
} skiff_yuv_matrix;

/* How a picture takes the input's size. A letterbox keeps the aspect ratio, to the nearest whole
 * pixel: it makes the picture as large as fits, and pads the rest. */
typedef enum skiff_fit SKIFF_ENUM_BASE {
  SKIFF_FIT_STRETCH = 0,
  SKIFF_FIT_LETTERBOX = 1, /* centred; an odd row or column of padding goes below or to the right */
  SKIFF_FIT_LETTERBOX_TOP_LEFT = 2
} skiff_fit;

/* Start from `skiff_frame frame = {sizeof frame};`. The fields after pixels_bytes may stay 0. */
typedef struct skiff_frame {
  size_t struct_size;
  skiff_pixel_format format;
  int32_t width;
  int32_t height;
  const void* pixels;
  size_t pixels_bytes;
  size_t row_stride;  /* in bytes; 0 for rows without padding */
  const void* chroma; /* NULL where it follows the last row of Y */
  size_t chroma_bytes;
  size_t chroma_row_stride; /* 0 for that of Y */
  int32_t video_range;      /* Y spans 16 to 235, not 0 to 255 */

  /* Applied in this order. The result is resized as `fit` says, bilinearly. */
  int32_t crop_x, crop_y, crop_width, crop_height;
  int32_t rotation; /* clockwise, in degrees: a multiple of 90 */
  int32_t mirror;   /* left to right */

  int32_t bgr; /* the model takes blue first */
  /* value = (level - mean) / deviation for levels from 0 to 255, by the input's channel, and then
   * quantized as the input is. With all six 0, float32 gets level / 255, uint8 the level, and int8
   * the level less 128. */
  float mean[3];
  float deviation[3];

  skiff_yuv_matrix yuv_matrix; /* of NV12 and NV21 */
  skiff_fit fit;
  float fill[3];    /* the padding's level from 0 to 255, by the input's channel; YOLO has 114 */
  int32_t reserved; /* must be 0 */
} skiff_frame;

/* Writes the frame to `data` as the elements of `input`, in one pass and without allocating; bind
 * that buffer to the session. The input is one picture of 1 or 3 channels, first or last. One
 * channel gets 0.299 red + 0.587 green + 0.114 blue, whatever the frame's yuv_matrix. */
SKIFF_API skiff_status skiff_frame_to_input(const skiff_frame* frame,
                                            const skiff_tensor_info* input, void* data,
                                            size_t bytes);

/* The way back: replaces `count` points, each x and y, in pixels of the input with where they lie
 * in the whole frame, before its crop, rotation and mirror. In both, the first pixel spans 0 to 1.
 * A point in the padding lands outside the crop. The frame's pixels and chroma may be gone. */
SKIFF_API skiff_status skiff_points_to_frame(const skiff_frame* frame,
                                             const skiff_tensor_info* input, float* points,
                                             size_t count);

/* The same for `count` boxes, each left, top, right and bottom. They come back in that order
 * however the frame was turned, and clipped to the crop. */
SKIFF_API skiff_status skiff_boxes_to_frame(const skiff_frame* frame,
                                            const skiff_tensor_info* input, float* boxes,
                                            size_t count);

/* Whether the latest run, which must have succeeded, wrote the output. It does not where the
 * output's branch was off: a bound buffer then stays as it was, and asking for the data fails. */
SKIFF_API skiff_status skiff_session_output_produced(skiff_session* session, size_t index,
                                                     int* produced);

/* What the model's verbose checks found in the latest run: a line for each, or "". It is valid
 * until the next call of this function. */
SKIFF_API skiff_status skiff_session_report(skiff_session* session, const char** text);

/* ---- State ---- */

/* A session's state is the model's variables, and the inputs that an output feeds (the option
 * "state", or `skiff convert --state`). A run that fails leaves it as it was, except that a state
 * whose shape followed from the batch starts anew whenever the batch changes. */

/* Such an input needs no data: it starts as zeros, or empty if it grows. Setting or binding it
 * copies the elements into the state, once. */
SKIFF_API skiff_status skiff_session_input_is_state(const skiff_session* session, size_t index,
                                                    int* is_state);

SKIFF_API skiff_status skiff_session_reset_state(skiff_session* session);

/* Cuts every state that runs lengthen, such as a key-value cache, back to its first `length`
 * positions. It neither compiles nor allocates. If one is shorter, it fails and changes nothing.
 * A cache of cross-attention, which is filled once, stays. */
SKIFF_API skiff_status skiff_session_truncate_caches(skiff_session* session, int64_t length);

/* Gives the size of the state in `bytes`, and unless `data` is NULL writes it there. */
SKIFF_API skiff_status skiff_session_save_state(skiff_session* session, void* data, size_t capacity,
                                                size_t* bytes);

/* Takes what any session of the same model, entry and ties has saved. On failure the state stays
 * as it was. Caches come back exactly with the same "cache_type", and else are converted. */
SKIFF_API skiff_status skiff_session_restore_state(skiff_session* session, const void* data,
                                                   size_t bytes);

/* Has `session` drop its variables and use those of `other`, a session of the same model and
 * usually of another entry. From then on a call on one makes the other busy. They can be
 * destroyed in any order. Tied inputs are not shared. */
SKIFF_API skiff_status skiff_session_share_state(skiff_session* session, skiff_session* other);

/* ---- The plan of a prepared session ---- */

typedef struct skiff_memory_info {
  size_t arena_bytes;  /* inputs, outputs, activations and scratch */
  size_t weight_bytes; /* as the kernels hold them; sessions of one model share them */
  /* What else the session holds: its state, copies of inputs, XNNPACK's tables and the plan.
   * The plan's share is an estimate. */
  size_t other_bytes;
  /* What it has allocated for the arena: 0 in the caller's, and more than arena_bytes while it
   * keeps that of a larger shape. */
  size_t own_arena_bytes;
} skiff_memory_info;

/* Has the session work in the caller's memory, and free its own arena; NULL goes back to that. The
 * memory is aligned to 64 bytes, and lives until it is replaced or the session is destroyed. Its
 * size is also a memory budget for all that prepare can know. Only a run whose counted extents
 * outgrow it goes on in an arena of its own, unless "memory_budget" or "prepared_only" forbids
 * that. Sessions that never run at once may share it: a run then ends the others' results, except
 * those in bound buffers. Inputs and state are kept elsewhere. */
SKIFF_API skiff_status skiff_session_set_arena(skiff_session* session, void* data, size_t bytes);

typedef struct skiff_step_info {
  const char* name;
  const char* op;
  const char* kernel; /* such as "avx2/gemm", "xnnpack/conv" or "reference/pad" */
  double multiply_adds;
  double seconds; /* in the latest run, if the option "time_steps" is on; else 0 */
} skiff_step_info;

/* An info is valid until the next call of the same function. A step's strings are valid until the
 * next call that sets, binds, prepares, runs or shares state. */
SKIFF_API skiff_status skiff_session_memory_info(skiff_session* session,
                                                 const skiff_memory_info** info);
SKIFF_API skiff_status skiff_session_step_count(skiff_session* session, size_t* count);
SKIFF_API skiff_status skiff_session_step_info(skiff_session* session, size_t index,
                                               const skiff_step_info** info);

#ifdef __cplusplus
}
#endif

#endif /* SKIFF_H_ */
