/* Runs a model on made-up inputs, and prints its kernels and a hash of each output. A selective
 * library must print the same as the whole one.
 *
 * usage: skiff_describe_runs MODEL.ms [OPTION=VALUE]...
 * Besides the options, isa=NAME caps the instruction set. */
#include <skiff.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMostAxes = 12 };

static void check(skiff_status status) {
  if (status == SKIFF_OK) return;
  fprintf(stderr, "error: %s\n", skiff_last_error());
  exit(1);
}

static unsigned char next_byte(void) {
  static uint32_t state = 1;
  state = state * 1664525U + 1013904223U;
  return (unsigned char)(state >> 24);
}

/* Wider integers may be indices or counts, for which 1 is safe. */
static void fill(skiff_type type, unsigned char* data, size_t bytes) {
  const size_t size = skiff_type_size(type);
  for (size_t at = 0; at < bytes; at += size) {
    const float real = (float)next_byte() / 256;
    data[at] = type == SKIFF_INT8 || type == SKIFF_UINT8 ? next_byte() : 1;
    if (type == SKIFF_FLOAT32) memcpy(data + at, &real, sizeof real);
  }
}

/* An open batch becomes 1, and any other open extent `extent`. */
static void set_input(const skiff_model* model, skiff_session* session, size_t index,
                      int64_t extent) {
  const skiff_tensor_info* info = NULL;
  check(skiff_model_input_info(model, 0, index, &info));
  int64_t dims[kMostAxes] = {0};
  const size_t rank = info->rank > 0 ? (size_t)info->rank : 0;
  for (size_t axis = 0; axis < rank; ++axis)
    dims[axis] = info->dims[axis] >= 0 ? info->dims[axis] : (axis == 0 ? 1 : extent);
  check(skiff_session_set_input_shape(session, index, dims, rank));
  check(skiff_session_input_info(session, index, &info));
  unsigned char* data = calloc(info->bytes + 1, 1);
  if (data == NULL) exit(1);
  fill(info->type, data, info->bytes);
  check(skiff_session_set_input(session, index, info->type, data, info->bytes));
  free(data);
}

static void describe(skiff_session* session) {
  size_t steps = 0;
  check(skiff_session_step_count(session, &steps));
  for (size_t index = 0; index < steps; ++index) {
    const skiff_step_info* step = NULL;
    check(skiff_session_step_info(session, index, &step));
    printf("%s\n", step->kernel);
  }
  for (size_t index = 0; index < skiff_session_output_count(session); ++index) {
    const void* data = NULL;
    size_t bytes = 0;
    check(skiff_session_output_data(session, index, &data, &bytes));
    unsigned hash = 0;
    for (size_t at = 0; at < bytes; ++at) hash = hash * 31 + ((const unsigned char*)data)[at];
    printf("output %u: %08x\n", (unsigned)index, hash);
  }
}

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  skiff_options* options = NULL;
  check(skiff_options_create(&options));
  for (int index = 2; index < argc; ++index) {
    char* value = strchr(argv[index], '=');
    if (value == NULL) return 2;
    *value++ = '\0';
    check(strcmp(argv[index], "isa") == 0 ? skiff_set_isa(value)
                                          : skiff_options_set(options, argv[index], value));
  }
  skiff_model* model = NULL;
  skiff_session* session = NULL;
  check(skiff_model_load_file(argv[1], options, &model));
  check(skiff_session_create(model, NULL, &session));
  printf("%s\n", skiff_isa());
  for (int64_t extent = 64; extent <= 96; extent += 32) {
    for (size_t index = 0; index < skiff_session_input_count(session); ++index) {
      int is_state = 0;
      check(skiff_session_input_is_state(session, index, &is_state));
      if (!is_state) set_input(model, session, index, extent);
    }
    check(skiff_session_run(session));
    describe(session);
  }
  check(skiff_session_destroy(session));
  skiff_model_destroy(model);
  skiff_options_destroy(options);
  return 0;
}
