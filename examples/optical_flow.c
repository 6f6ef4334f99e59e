/* Optical flow by block matching, as a custom operator with the interface of MegEngine's NvOf.
 *
 *   skiff convert demo/flow.onnx -o flow.ms --custom com.example::NvOf
 *   skiff_optical_flow flow.ms WIDTH HEIGHT frames.rgba flow.bin [THREADS]
 *
 * The input is uint8 [clips, frames, height, width, 4]. The output is int16 [clips, frames - 1,
 * height / 4, width / 4, 2], rounded up: how far each cell of 4 x 4 pixels moves by the next frame,
 * as x and y in 1/32 pixel. The attribute "precision" is 0 (slow), 1 (medium) or 2 (fast).
 */
#include <skiff_operator.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  kCell = 4,
  kBorder = 4, /* around a cell; it is compared too, since 16 pixels match in too many places */
  kWindow = kCell + 2 * kBorder,
  kSubpixels = 32,
  kChannels = 4
};

typedef struct {
  size_t clips, frames, height, width;
  size_t rows, columns; /* of cells */
  int radius;           /* of the search, in pixels */
  /* The scratch holds each frame in grey. Its edges repeat, so that no window leaves it. */
  size_t margin, grey_height, grey_width;
  const uint8_t* pixels;
  uint8_t* grey;
  int16_t* flow;
} Job;

/* Outside the run its pointers are NULL. */
static Job job_of(skiff_node* node) {
  static const int kRadii[] = {16, 8, 4};
  const int64_t* dims = skiff_node_input(node, 0)->dims;
  Job job;
  job.clips = (size_t)dims[0];
  job.frames = (size_t)dims[1];
  job.height = (size_t)dims[2];
  job.width = (size_t)dims[3];
  job.rows = (job.height + kCell - 1) / kCell;
  job.columns = (job.width + kCell - 1) / kCell;
  job.radius = kRadii[skiff_node_integer(node, "precision", 1)];
  job.margin = (size_t)job.radius + 1 + kBorder;
  job.grey_height = job.rows * kCell + 2 * job.margin;
  job.grey_width = job.columns * kCell + 2 * job.margin;
  job.pixels = skiff_node_input_data(node, 0);
  job.grey = skiff_node_scratch(node);
  job.flow = skiff_node_output_data(node, 0);
  return job;
}

/* It checks all that the other callbacks rely on. */
static skiff_status infer(skiff_node* node, void* user) {
  (void)user;
  const skiff_tensor_info* x = skiff_node_input(node, 0);
  if (x == NULL || x->type != SKIFF_UINT8 || x->rank != 5 || x->dims[4] != kChannels)
    return skiff_node_fail(node, "the input must be uint8 [clips, frames, height, width, 4]");
  if (x->dims[1] == 0) return skiff_node_fail(node, "a clip needs a frame");
  if (skiff_node_output_count(node) != 1) return skiff_node_fail(node, "it has one output");
  const int64_t precision = skiff_node_integer(node, "precision", 1);
  if (precision < 0 || precision > 2) return skiff_node_fail(node, "precision must be 0, 1 or 2");
  const Job job = job_of(node);
  const int64_t dims[] = {x->dims[0], x->dims[1] - 1, (int64_t)job.rows, (int64_t)job.columns, 2};
  return skiff_node_set_output(node, 0, SKIFF_INT16, dims, 5);
}

static skiff_status scratch_size(skiff_node* node, void* user, void* state, size_t* bytes) {
  (void)user, (void)state;
  const Job job = job_of(node);
  const uint64_t size = (uint64_t)job.clips * job.frames * job.grey_height * job.grey_width;
  *bytes = (size_t)size;
  return *bytes == size ? SKIFF_OK : SKIFF_OUT_OF_MEMORY;
}

static size_t without_margin(size_t position, size_t margin, size_t length) {
  if (position < margin) return 0;
  return position - margin < length ? position - margin : length - 1;
}

static skiff_status make_grey_row(void* context, size_t row, size_t thread) {
  (void)thread;
  const Job* job = context;
  const size_t frame = row / job->grey_height;
  const size_t y = without_margin(row % job->grey_height, job->margin, job->height);
  const uint8_t* source = job->pixels + (frame * job->height + y) * job->width * kChannels;
  for (size_t x = 0; x < job->grey_width; ++x) {
    const uint8_t* pixel = source + without_margin(x, job->margin, job->width) * kChannels;
    /* These weights serve for RGBA and BGRA alike. */
    job->grey[row * job->grey_width + x] = (uint8_t)((pixel[0] + 2 * pixel[1] + pixel[2] + 2) / 4);
  }
  return SKIFF_OK;
}

/* The sum of absolute differences between a window and the next frame's, moved by (dx, dy). */
static int cost(const Job* job, const uint8_t* window, int dx, int dy) {
  const ptrdiff_t stride = (ptrdiff_t)job->grey_width;
  const uint8_t* moved = window + ((ptrdiff_t)job->grey_height + dy) * stride + dx;
  int sum = 0;
  for (int y = 0; y < kWindow; ++y) {
    for (int x = 0; x < kWindow; ++x) sum += abs(window[y * stride + x] - moved[y * stride + x]);
  }
  return sum;
}

/* The tip of the V through three neighbouring costs, in subpixels from the middle one. */
static int refine(int before, int best, int after) {
  const int slope = (before > after ? before : after) - best;
  if (best == 0 || slope == 0 || before < best || after < best) return 0;
  return (before - after) * (kSubpixels / 2) / slope;
}

static void match(const Job* job, const uint8_t* window, int16_t* motion) {
  int best = cost(job, window, 0, 0), x = 0, y = 0;
  for (int dy = -job->radius; dy <= job->radius; ++dy) {
    for (int dx = -job->radius; dx <= job->radius; ++dx) {
      const int sum = cost(job, window, dx, dy);
      /* Among equals the smaller motion wins, so that flat regions stand still. */
      if (sum > best || (sum == best && abs(dx) + abs(dy) >= abs(x) + abs(y))) continue;
      best = sum, x = dx, y = dy;
    }
  }
  const int across = refine(cost(job, window, x - 1, y), best, cost(job, window, x + 1, y));
  const int down = refine(cost(job, window, x, y - 1), best, cost(job, window, x, y + 1));
  motion[0] = (int16_t)(x * kSubpixels + across);
  motion[1] = (int16_t)(y * kSubpixels + down);
}

static skiff_status match_row(void* context, size_t row, size_t thread) {
  (void)thread;
  const Job* job = context;
  const size_t pair = row / job->rows;
  const size_t frame = pair + pair / (job->frames - 1); /* a clip's last frame begins no pair */
  const size_t corner = job->margin - kBorder;
  const size_t top = frame * job->grey_height + corner + row % job->rows * kCell;
  for (size_t column = 0; column < job->columns; ++column) {
    match(job, job->grey + top * job->grey_width + corner + column * kCell,
          job->flow + (row * job->columns + column) * 2);
  }
  return SKIFF_OK;
}

static skiff_status run(skiff_node* node, void* user, void* state) {
  (void)user, (void)state;
  Job job = job_of(node);
  const size_t grey_rows = job.clips * job.frames * job.grey_height;
  const skiff_status status = skiff_node_parallel_for(node, grey_rows, make_grey_row, &job);
  if (status != SKIFF_OK) return status;
  return skiff_node_parallel_for(node, job.clips * (job.frames - 1) * job.rows, match_row, &job);
}

static void quit(const char* reason) {
  fprintf(stderr, "error: %s\n", reason);
  exit(1);
}

static void check(skiff_status status) {
  if (status != SKIFF_OK) quit(skiff_last_error());
}

static void* read_all(const char* path, size_t* size) {
  FILE* file = fopen(path, "rb");
  const long length = file != NULL && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  void* bytes = length > 0 ? malloc((size_t)length) : NULL;
  if (bytes == NULL || fseek(file, 0, SEEK_SET) != 0) quit("cannot read the frames");
  *size = fread(bytes, 1, (size_t)length, file);
  fclose(file);
  return bytes;
}

int main(int argc, char** argv) {
  if (argc != 6 && argc != 7) {
    fprintf(stderr, "usage: %s MODEL.ms WIDTH HEIGHT FRAMES.rgba FLOW.bin [THREADS]\n", argv[0]);
    return 2;
  }
  skiff_operator flow = {sizeof flow};
  flow.domain = "com.example";
  flow.name = "NvOf";
  flow.infer = infer;
  flow.scratch_size = scratch_size;
  flow.run = run;

  skiff_options* options;
  skiff_model* model;
  skiff_session* session;
  check(skiff_options_create(&options));
  check(skiff_options_add_operator(options, &flow));
  check(skiff_options_set(options, "threads", argc == 7 ? argv[6] : "0"));
  check(skiff_model_load_file(argv[1], options, &model));
  check(skiff_session_create(model, NULL, &session));

  size_t size;
  void* pixels = read_all(argv[4], &size);
  const int64_t width = atoi(argv[2]), height = atoi(argv[3]);
  if (width <= 0 || height <= 0) quit("the width and the height must be positive");
  const int64_t dims[] = {1, (int64_t)size / kChannels / width / height, height, width, kChannels};
  check(skiff_session_set_input_shape(session, 0, dims, 5));
  check(skiff_session_bind_input(session, 0, SKIFF_UINT8, pixels, size));
  check(skiff_session_run(session));

  const void* motion;
  check(skiff_session_output_data(session, 0, &motion, &size));
  FILE* file = fopen(argv[5], "wb");
  if (file == NULL || (size != 0 && fwrite(motion, size, 1, file) != 1) || fclose(file) != 0)
    quit("cannot write the flow");

  skiff_session_destroy(session);
  skiff_model_destroy(model);
  skiff_options_destroy(options);
  free(pixels);
  return 0;
}
