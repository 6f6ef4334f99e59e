/* Marks the speech in a WAV file with Silero VAD, frame by frame. The session keeps the network's
 * state, so the program feeds only the audio.
 *
 *   skiff convert silero_vad.onnx --state stateN=state -o vad.ms
 *   skiff_mark_speech vad.ms recording.wav
 *
 * The recording is 16-bit mono PCM at 16 or 8 kHz. Each line of output is a start and an end, in
 * seconds.
 */
#include <skiff.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* At 16 kHz the network takes the last 64 samples that it has seen, then 512 new ones. */
enum { MOST_CONTEXT = 64, MOST_FRESH = 512 };
/* Speech starts above one probability, and ends after a pause below a lower one. */
static const float kStart = 0.5F, kStop = 0.35F;
static const double kPauseSeconds = 0.1;

static void quit(const char* reason) {
  fprintf(stderr, "error: %s\n", reason);
  exit(1);
}

static void check(skiff_status status) {
  if (status != SKIFF_OK) quit(skiff_last_error());
}

static uint32_t little_endian(const unsigned char* bytes, int count) {
  uint32_t value = 0;
  while (count-- > 0) value = value << 8 | bytes[count];
  return value;
}

/* Leaves the file at its first sample, and returns how many there are. */
static uint32_t read_header(FILE* file, int64_t* rate) {
  unsigned char bytes[16];
  if (fread(bytes, 1, 12, file) != 12 || memcmp(bytes, "RIFF", 4) != 0 ||
      memcmp(bytes + 8, "WAVE", 4) != 0) {
    quit("the recording is not a WAV file");
  }
  *rate = 0;
  while (fread(bytes, 1, 8, file) == 8) {
    uint32_t size = little_endian(bytes + 4, 4);
    if (memcmp(bytes, "data", 4) == 0) return size / 2;
    if (memcmp(bytes, "fmt ", 4) == 0 && size >= 16 && fread(bytes, 1, 16, file) == 16) {
      const int plain = little_endian(bytes, 2) == 1 && little_endian(bytes + 2, 2) == 1 &&
                        little_endian(bytes + 14, 2) == 16;
      *rate = plain ? little_endian(bytes + 4, 4) : 0;
      size -= 16;
    }
    if (size >= INT32_MAX || fseek(file, (long)size + (long)(size % 2), SEEK_CUR) != 0) break;
  }
  quit("the recording has no samples");
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL.ms RECORDING.wav\n", argv[0]);
    return 2;
  }
  FILE* file = fopen(argv[2], "rb");
  if (file == NULL) quit("cannot open the recording");
  int64_t rate;
  uint32_t samples_left = read_header(file, &rate);
  if (rate != 16000 && rate != 8000) quit("the recording must be 16-bit mono at 16 or 8 kHz");
  const size_t context = rate == 16000 ? MOST_CONTEXT : MOST_CONTEXT / 2;
  const size_t fresh = rate == 16000 ? MOST_FRESH : MOST_FRESH / 2;

  /* A model that was converted with --state needs no option. */
  skiff_options* options;
  skiff_model* model;
  skiff_session* session;
  check(skiff_options_create(&options));
  check(skiff_options_set(options, "state", "stateN=state"));
  check(skiff_model_load_file(argv[1], options, &model));
  check(skiff_session_create(model, options, &session));
  skiff_options_destroy(options);

  float window[MOST_CONTEXT + MOST_FRESH] = {0};
  float probability;
  const int64_t dims[] = {1, (int64_t)(context + fresh)};
  size_t audio, rate_input, output;
  check(skiff_session_find_input(session, "input", &audio));
  check(skiff_session_find_input(session, "sr", &rate_input));
  check(skiff_session_find_output(session, "output", &output));
  check(skiff_session_set_input(session, rate_input, SKIFF_INT64, &rate, sizeof rate));
  check(skiff_session_set_input_shape(session, audio, dims, 2));
  check(skiff_session_bind_input(session, audio, SKIFF_FLOAT32, window,
                                 (context + fresh) * sizeof *window));
  check(skiff_session_bind_output(session, output, &probability, sizeof probability));
  check(skiff_session_prepare(session));

  /* From here on nothing allocates. */
  unsigned char pcm[2 * MOST_FRESH];
  double now = 0, start = -1, last_speech = 0;
  for (; samples_left >= fresh && fread(pcm, 2, fresh, file) == fresh; samples_left -= fresh) {
    memmove(window, window + fresh, context * sizeof *window);
    for (size_t i = 0; i < fresh; ++i) {
      window[context + i] = (float)(int16_t)little_endian(pcm + 2 * i, 2) / 32768;
    }
    check(skiff_session_run(session));
    if (start < 0 && probability >= kStart) start = now;
    now += (double)fresh / (double)rate;
    if (probability >= kStop) last_speech = now;
    if (start >= 0 && now - last_speech >= kPauseSeconds) {
      printf("%.3f %.3f\n", start, last_speech);
      start = -1;
    }
  }
  if (start >= 0) printf("%.3f %.3f\n", start, last_speech);

  fclose(file);
  skiff_session_destroy(session);
  skiff_model_destroy(model);
  return 0;
}
