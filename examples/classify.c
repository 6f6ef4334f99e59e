/* Runs a float32 classifier on a file of raw floats, and prints the best class.
 *
 *   skiff_classify model.ms input.bin
 */
#include <skiff.h>
#include <stdio.h>
#include <stdlib.h>

static void quit(const char* reason) {
  fprintf(stderr, "error: %s\n", reason);
  exit(1);
}

static void check(skiff_status status) {
  if (status != SKIFF_OK) quit(skiff_last_error());
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL.ms INPUT.bin\n", argv[0]);
    return 2;
  }
  skiff_model* model;
  skiff_session* session;
  check(skiff_model_load_file(argv[1], NULL, &model));
  check(skiff_session_create(model, NULL, &session));

  const skiff_tensor_info* input;
  check(skiff_session_input_info(session, 0, &input));
  char* elements = malloc(input->bytes + 1); /* one more, to notice a file that is too long */
  FILE* file = fopen(argv[2], "rb");
  if (elements == NULL || file == NULL) quit("cannot read the input");
  const size_t size = fread(elements, 1, input->bytes + 1, file);
  fclose(file);

  check(skiff_session_bind_input(session, 0, SKIFF_FLOAT32, elements, size));
  check(skiff_session_run(session));

  const skiff_tensor_info* output;
  const void* data;
  check(skiff_session_output_info(session, 0, &output));
  check(skiff_session_output_data(session, 0, &data, NULL));
  if (output->type != SKIFF_FLOAT32 || output->bytes == 0) quit("the output has no float scores");
  const float* scores = data;
  size_t best = 0;
  for (size_t i = 1; i < output->bytes / sizeof *scores; ++i) {
    if (scores[i] > scores[best]) best = i;
  }
  printf("class %zu, score %g\n", best, scores[best]);

  skiff_session_destroy(session);
  skiff_model_destroy(model);
  free(elements);
  return 0;
}
