/* Finds the faces in a camera's frame with UltraFace.
 *
 *   skiff convert ultraface_rfb_320.onnx -o faces.ms
 *   skiff_detect_faces faces.ms frame.nv21 640 480 [ROTATION]
 *
 * The file holds one NV21 frame, as Android's cameras give it. ROTATION turns it upright, in
 * degrees clockwise. Each line of output is a face: its score, then left, top, right and bottom in
 * pixels of the frame as it is stored.
 */
#include <math.h>
#include <skiff.h>
#include <stdio.h>
#include <stdlib.h>

static const float kLeastScore = 0.7F;
/* A box that overlaps a better one by more than this shows the same face. */
static const float kMostOverlap = 0.3F;
enum { LEFT, TOP, RIGHT, BOTTOM };
enum { LONGEST_SIDE = 16384 };

typedef struct {
  float score;
  float box[4];
} Face;

static void quit(const char* reason) {
  fprintf(stderr, "error: %s\n", reason);
  exit(1);
}

static void check(skiff_status status) {
  if (status != SKIFF_OK) quit(skiff_last_error());
}

static void* allocate(size_t bytes) {
  void* memory = malloc(bytes);
  if (memory == NULL) quit("out of memory");
  return memory;
}

static int32_t number(const char* text, long least, long most, const char* complaint) {
  char* end;
  const long value = strtol(text, &end, 10);
  if (end == text || *end != '\0' || value < least || value > most) quit(complaint);
  return (int32_t)value;
}

/* An app has this from its camera: a plane of Y, then one of V and U at half the size. */
static void* read_nv21(const char* path, size_t width, size_t height, size_t* bytes) {
  *bytes = width * height + (width + 1) / 2 * 2 * ((height + 1) / 2);
  void* pixels = allocate(*bytes);
  FILE* file = fopen(path, "rb");
  if (file == NULL) quit("cannot read the frame");
  if (fread(pixels, 1, *bytes, file) != *bytes || fgetc(file) != EOF) {
    quit("the file is not one NV21 frame of that size");
  }
  fclose(file);
  return pixels;
}

/* The output with this name, which has `columns` floats for each of the network's anchors. */
static const float* output(skiff_session* session, const char* name, int columns, size_t* anchors) {
  size_t index;
  const skiff_tensor_info* info;
  const void* data;
  check(skiff_session_find_output(session, name, &index));
  check(skiff_session_output_info(session, index, &info));
  if (info->type != SKIFF_FLOAT32 || info->rank != 3 || info->dims[2] != columns) {
    quit("the model's outputs are not UltraFace's");
  }
  check(skiff_session_output_data(session, index, &data, NULL));
  *anchors = (size_t)(info->dims[0] * info->dims[1]);
  return data;
}

static float area(const float* box) {
  return fmaxf(box[RIGHT] - box[LEFT], 0) * fmaxf(box[BOTTOM] - box[TOP], 0);
}

/* Intersection over union. */
static float overlap(const float* a, const float* b) {
  const float both[] = {fmaxf(a[LEFT], b[LEFT]), fmaxf(a[TOP], b[TOP]), fminf(a[RIGHT], b[RIGHT]),
                        fminf(a[BOTTOM], b[BOTTOM])};
  return area(both) > 0 ? area(both) / (area(a) + area(b) - area(both)) : 0;
}

static int better_first(const void* a, const void* b) {
  const float first = ((const Face*)a)->score, second = ((const Face*)b)->score;
  return (first < second) - (first > second);
}

/* Non-maximum suppression: moves the best box of each face to the front, and counts those. */
static size_t suppress(Face* faces, size_t count) {
  qsort(faces, count, sizeof *faces, better_first);
  size_t kept = 0;
  for (size_t i = 0; i < count; ++i) {
    size_t better = 0;
    while (better < kept && overlap(faces[better].box, faces[i].box) <= kMostOverlap) ++better;
    if (better == kept) faces[kept++] = faces[i];
  }
  return kept;
}

/* The faces of the latest run, in pixels of the input. The caller frees them. */
static Face* decode(skiff_session* session, const skiff_tensor_info* input, size_t* count) {
  size_t anchors, box_count;
  const float* scores = output(session, "scores", 2, &anchors); /* of no face, and of a face */
  const float* boxes = output(session, "boxes", 4, &box_count); /* as fractions of the input */
  if (anchors == 0 || box_count != anchors) quit("the model's outputs are not UltraFace's");
  const float size[] = {(float)input->dims[3], (float)input->dims[2]};
  Face* faces = allocate(anchors * sizeof *faces);
  size_t found = 0;
  for (size_t i = 0; i < anchors; ++i) {
    if (!(scores[2 * i + 1] > kLeastScore)) continue;
    Face* face = &faces[found++];
    face->score = scores[2 * i + 1];
    for (size_t side = 0; side < 4; ++side) face->box[side] = boxes[4 * i + side] * size[side % 2];
  }
  *count = suppress(faces, found);
  return faces;
}

int main(int argc, char** argv) {
  if (argc != 5 && argc != 6) {
    fprintf(stderr, "usage: %s MODEL.ms FRAME.nv21 WIDTH HEIGHT [ROTATION]\n", argv[0]);
    return 2;
  }
  skiff_frame frame = {sizeof frame};
  frame.format = SKIFF_PIXELS_NV21;
  frame.width = number(argv[3], 1, LONGEST_SIDE, "the width is no number of pixels");
  frame.height = number(argv[4], 1, LONGEST_SIDE, "the height is no number of pixels");
  if (argc == 6) frame.rotation = number(argv[5], -360, 360, "the rotation is no angle");
  frame.fit = SKIFF_FIT_LETTERBOX;
  for (int channel = 0; channel < 3; ++channel) {
    frame.mean[channel] = frame.fill[channel] = 127;
    frame.deviation[channel] = 128;
  }

  skiff_model* model;
  skiff_session* session;
  const skiff_tensor_info* input;
  check(skiff_model_load_file(argv[1], NULL, &model));
  check(skiff_model_input_info(model, 0, 0, &input));
  if (input->rank != 4 || input->dims[1] != 3 || input->bytes == 0) {
    quit("the model's input is not UltraFace's");
  }
  check(skiff_session_create(model, NULL, &session));
  void* elements = allocate(input->bytes);
  check(skiff_session_bind_input(session, 0, input->type, elements, input->bytes));

  /* An app repeats this part for each frame. */
  void* pixels = read_nv21(argv[2], (size_t)frame.width, (size_t)frame.height, &frame.pixels_bytes);
  frame.pixels = pixels;
  check(skiff_frame_to_input(&frame, input, elements, input->bytes));
  free(pixels); /* the camera may have its buffer back */
  check(skiff_session_run(session));
  size_t count;
  Face* faces = decode(session, input, &count);
  for (size_t i = 0; i < count; ++i) {
    float* box = faces[i].box;
    check(skiff_boxes_to_frame(&frame, input, box, 1));
    printf("%.4f %.2f %.2f %.2f %.2f\n", faces[i].score, box[LEFT], box[TOP], box[RIGHT],
           box[BOTTOM]);
  }
  free(faces);

  skiff_session_destroy(session);
  skiff_model_destroy(model);
  free(elements);
  return 0;
}
