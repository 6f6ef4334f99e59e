/* Operators of the app's own: for a node that Skiff lacks, or for a layer that another engine runs.
 * `skiff convert --custom DOMAIN::NAME` keeps such nodes. See docs/custom-operators.md.
 *
 *   plan compiled: infer, create   ->   each new shape: infer, scratch_size   ->   each run: run
 *
 * A callback returns SKIFF_OK, or what skiff_node_fail() gives. The rules of skiff.h hold here too.
 */
#ifndef SKIFF_OPERATOR_H_
#define SKIFF_OPERATOR_H_

#include "skiff.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One node, as a callback sees it. It and all that comes from it are valid during that callback.
 * Attributes and the elements of constant inputs stay valid until the node's state is destroyed. */
typedef struct skiff_node skiff_node;

/* Start from `skiff_operator op = {sizeof op};`. Only `name` and `run` are required. Sessions call
 * these on their own threads, perhaps at once; each has its own `state`. A callback must not call
 * the session that it serves, except to cancel it. */
typedef struct skiff_operator {
  size_t struct_size;
  const char* domain; /* NULL or "" for ONNX's own domain and for TFLite */
  const char* name;

  void* user;
  /* Called once, when the options and all models and sessions that were made with them are gone. */
  void (*release)(void* user);

  /* The shape rule: checks the inputs, and calls skiff_node_set_output(). Outputs start as the file
   * declares them, so it may be NULL where that is complete. Only constant inputs have data. Skiff
   * also tries it on made-up shapes, so it must have no effects and give the same answer again.
   * For one plan and arena to serve all shapes within "max_shape", outputs and scratch must be
   * largest at the largest inputs. Also, no extent may equal an input's, or stay constant, for only
   * some shapes, as max(a, b) does. Otherwise "prepared_only" may refuse a run. */
  skiff_status (*infer)(skiff_node* node, void* user);

  /* Once for each step of a plan. Types, ranks and constants stay as they are now, but extents may
   * change. `destroy` is called only where `create` has succeeded. */
  skiff_status (*create)(skiff_node* node, void* user, void** state);
  void (*destroy)(void* user, void* state);

  /* The bytes of the arena that `run` needs for these shapes. */
  skiff_status (*scratch_size)(skiff_node* node, void* user, void* state, size_t* bytes);

  /* Writes all elements of all outputs. It is skipped where they are all empty or none is needed.
   * Pointers may differ from one run to the next. Where a run finds extents, it may be called again
   * in that run, or in a prepare. A node whose inputs are all constant or follow from shapes runs
   * even in a branch that is not taken. */
  skiff_status (*run)(skiff_node* node, void* user, void* state);
} skiff_operator;

/* Copies the struct and its strings. It takes the place of an earlier operator of that domain and
 * name, also in a session's options of the model's. If this fails, `release` is not called. */
SKIFF_API skiff_status skiff_options_add_operator(skiff_options* options, const skiff_operator* op);

/* Copies the message, which reaches the app with the node's name, and gives SKIFF_RUN_FAILED. The
 * callback may return SKIFF_UNSUPPORTED, SKIFF_IO_ERROR, SKIFF_OUT_OF_MEMORY or SKIFF_CANCELLED in
 * its place. Once this or any other call on a node has failed, the callback has failed too. */
SKIFF_API skiff_status skiff_node_fail(skiff_node* node, const char* message);

SKIFF_API const char* skiff_node_name(const skiff_node* node);
/* The opset of the operator's domain in an ONNX file; otherwise 0. */
SKIFF_API int64_t skiff_node_version(const skiff_node* node);

/* ---- Operands ---- */

/* They have the file's types, layout and quantization. Elements are aligned for their type, and no
 * output overlaps another operand. An input that is left out, or beyond the count, gives NULL. */
SKIFF_API size_t skiff_node_input_count(const skiff_node* node);
SKIFF_API size_t skiff_node_output_count(const skiff_node* node);
SKIFF_API const skiff_tensor_info* skiff_node_input(const skiff_node* node, size_t index);
SKIFF_API const skiff_tensor_info* skiff_node_output(const skiff_node* node, size_t index);
/* Outside `run` these are NULL, except for a constant input. */
SKIFF_API const void* skiff_node_input_data(const skiff_node* node, size_t index);
SKIFF_API void* skiff_node_output_data(skiff_node* node, size_t index);

/* Only in `infer`. Fails on what contradicts the file. */
SKIFF_API skiff_status skiff_node_set_output(skiff_node* node, size_t index, skiff_type type,
                                             const int64_t* dims, size_t rank);

/* ---- Attributes ---- */

typedef enum skiff_attribute_kind SKIFF_ENUM_BASE {
  SKIFF_ATTRIBUTE_INTEGERS = 0,
  SKIFF_ATTRIBUTE_REALS = 1,
  SKIFF_ATTRIBUTE_STRINGS = 2,
  SKIFF_ATTRIBUTE_TENSORS = 3
} skiff_attribute_kind;

/* The arrays of its kind have `count` entries, and the others are NULL. Of ONNX's attributes, a
 * sparse tensor is made dense, and a type is its serialized TypeProto. */
typedef struct skiff_attribute_info {
  const char* name;
  skiff_attribute_kind kind;
  int32_t is_list; /* 0 for a single value */
  size_t count;
  const int64_t* integers;
  const double* reals;
  const char* const* strings; /* each ends in a zero, and may hold others */
  const size_t* string_lengths;
  const skiff_tensor_info* const* tensors;
  const void* const* tensor_data;
} skiff_attribute_info;

/* Both give NULL where there is none. */
SKIFF_API const skiff_attribute_info* skiff_node_attribute(const skiff_node* node, size_t index);
SKIFF_API const skiff_attribute_info* skiff_node_find_attribute(const skiff_node* node,
                                                                const char* name);
/* One number, or `fallback` where the node has no such attribute. On an attribute that is anything
 * else they give `fallback` and fail the callback. An integer serves as a real. */
SKIFF_API int64_t skiff_node_integer(skiff_node* node, const char* name, int64_t fallback);
SKIFF_API double skiff_node_real(skiff_node* node, const char* name, double fallback);

/* ---- Scratch and threads ---- */

/* Only in `run`. It is aligned to 64 bytes, and undefined at the start of every run. */
SKIFF_API void* skiff_node_scratch(skiff_node* node);

/* The session's. In `infer` it means nothing. */
SKIFF_API size_t skiff_node_thread_count(const skiff_node* node);

/* Calls `task` for each index below `count` on the session's threads, and waits. No two tasks have
 * the same `thread` at once, which is below the thread count. It stops early where a task fails or
 * the run is cancelled. A task may use the node, but must not call this or wait for another. */
SKIFF_API skiff_status skiff_node_parallel_for(skiff_node* node, size_t count,
                                               skiff_status (*task)(void* context, size_t index,
                                                                    size_t thread),
                                               void* context);

/* For a long loop or a wait: SKIFF_CANCELLED once the run is cancelled or past its deadline. */
SKIFF_API skiff_status skiff_node_check_cancel(skiff_node* node);

#ifdef __cplusplus
}
#endif

#endif /* SKIFF_OPERATOR_H_ */
