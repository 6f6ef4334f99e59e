/* dev.skiff.Native over the C API. The Java classes keep handles and buffers alive. Text travels as
 * bytes, because JNI's strings are not UTF-8 and a model's names may be anything. */
#include <skiff.h>
#include <skiff_generator.h>
#include <stdbool.h>
#include <string.h>

#include "dev_skiff_Native.h"

#define NATIVE(result, name, ...) \
  JNIEXPORT result JNICALL Java_dev_skiff_Native_##name(JNIEnv* env, jclass native, ##__VA_ARGS__)

static void* pointer(jlong handle) { return (void*)(intptr_t)handle; }
static jlong handle_of(const void* object) { return (jlong)(intptr_t)object; }

static jbyteArray to_bytes(JNIEnv* env, const void* data, size_t size) {
  if ((*env)->ExceptionCheck(env)) return NULL;
  jbyteArray bytes = (*env)->NewByteArray(env, (jsize)size);
  if (bytes != NULL && size != 0) (*env)->SetByteArrayRegion(env, bytes, 0, (jsize)size, data);
  return bytes;
}

static jbyteArray text_bytes(JNIEnv* env, const char* text) {
  return text != NULL ? to_bytes(env, text, strlen(text)) : NULL;
}

static void raise_error(JNIEnv* env, jclass native, skiff_status status, const char* text) {
  jbyteArray message = text_bytes(env, text);
  jmethodID raise =
      message != NULL ? (*env)->GetStaticMethodID(env, native, "raise", "(I[B)V") : NULL;
  if (raise != NULL) (*env)->CallStaticVoidMethod(env, native, raise, (jint)status, message);
}

/* Throws on failure. */
static bool succeeded(JNIEnv* env, jclass native, skiff_status status) {
  if (status != SKIFF_OK) raise_error(env, native, status, skiff_last_error());
  return status == SKIFF_OK;
}

/* The text in a direct buffer that Native.text() made, or a direct buffer's elements. */
static void* address(JNIEnv* env, jobject buffer) {
  return buffer != NULL ? (*env)->GetDirectBufferAddress(env, buffer) : NULL;
}

static size_t capacity(JNIEnv* env, jobject buffer) {
  return buffer != NULL ? (size_t)(*env)->GetDirectBufferCapacity(env, buffer) : 0;
}

NATIVE(jbyteArray, version) { return text_bytes(env, skiff_version()); }

NATIVE(jlong, address, jobject buffer) { return handle_of(address(env, buffer)); }

NATIVE(jlong, createOptions) {
  skiff_options* options;
  succeeded(env, native, skiff_options_create(&options));
  return handle_of(options);
}

NATIVE(void, setOption, jlong options, jobject name, jobject value) {
  succeeded(env, native,
            skiff_options_set(pointer(options), address(env, name), address(env, value)));
}

NATIVE(void, destroyOptions, jlong options) { skiff_options_destroy(pointer(options)); }

NATIVE(jlong, loadFile, jobject path, jlong options) {
  skiff_model* model;
  succeeded(env, native, skiff_model_load_file(address(env, path), pointer(options), &model));
  return handle_of(model);
}

NATIVE(jlong, loadMemory, jobject bytes, jlong options) {
  skiff_model* model;
  succeeded(
      env, native,
      skiff_model_load_memory(address(env, bytes), capacity(env, bytes), pointer(options), &model));
  return handle_of(model);
}

NATIVE(jlong, loadDescriptor, jint descriptor, jlong offset, jlong length, jlong options) {
  skiff_model* model;
  succeeded(env, native,
            skiff_model_load_descriptor(descriptor, (uint64_t)offset, (uint64_t)length,
                                        pointer(options), &model));
  return handle_of(model);
}

NATIVE(jbyteArray, entryName, jlong model, jint index) {
  return text_bytes(env, skiff_model_entry_name(pointer(model), (size_t)index));
}

NATIVE(jbyteArray, metadata, jlong model, jobject key) {
  return text_bytes(env, skiff_model_metadata(pointer(model), address(env, key)));
}

NATIVE(void, destroyModel, jlong model) { skiff_model_destroy(pointer(model)); }

NATIVE(jlong, createSession, jlong model, jlong options) {
  skiff_session* session;
  succeeded(env, native, skiff_session_create(pointer(model), pointer(options), &session));
  return handle_of(session);
}

NATIVE(void, destroySession, jlong session) {
  succeeded(env, native, skiff_session_destroy(pointer(session)));
}

NATIVE(jint, count, jlong session, jboolean output) {
  return (jint)(output ? skiff_session_output_count : skiff_session_input_count)(pointer(session));
}

NATIVE(jint, find, jlong session, jboolean output, jobject name) {
  size_t index = 0;
  succeeded(env, native,
            (output ? skiff_session_find_output : skiff_session_find_input)(
                pointer(session), address(env, name), &index));
  return (jint)index;
}

/* Null after a failure, which it throws. */
static const skiff_tensor_info* info_of(JNIEnv* env, jclass native, jlong session, bool output,
                                        jint index) {
  const skiff_tensor_info* info = NULL;
  succeeded(env, native,
            (output ? skiff_session_output_info : skiff_session_input_info)(pointer(session),
                                                                            (size_t)index, &info));
  return info;
}

NATIVE(jobject, info, jlong session, jboolean output, jint index) {
  const skiff_tensor_info* info = info_of(env, native, session, output, index);
  if (info == NULL) return NULL;
  const size_t rank = info->rank > 0 ? (size_t)info->rank : 0;
  jbyteArray name = text_bytes(env, info->name);
  jbyteArray dims = to_bytes(env, info->dims, rank * sizeof *info->dims);
  jbyteArray scales = to_bytes(env, info->scales, info->scale_count * sizeof *info->scales);
  jbyteArray zero_points =
      to_bytes(env, info->zero_points, info->scale_count * sizeof *info->zero_points);
  jclass type = zero_points != NULL ? (*env)->FindClass(env, "dev/skiff/TensorInfo") : NULL;
  jmethodID create =
      type != NULL ? (*env)->GetMethodID(env, type, "<init>", "([BI[BJ[B[BI)V") : NULL;
  if (create == NULL) return NULL;
  return (*env)->NewObject(env, type, create, name, (jint)info->type, info->rank < 0 ? NULL : dims,
                           (jlong)info->bytes, scales, zero_points, (jint)info->quantized_axis);
}

NATIVE(jint, elementSize, jlong session, jboolean output, jint index) {
  const skiff_tensor_info* info = info_of(env, native, session, output, index);
  return info != NULL ? (jint)skiff_type_size(info->type) : 0;
}

NATIVE(void, setInputShape, jlong session, jint index, jlongArray shape) {
  const size_t rank = (size_t)(*env)->GetArrayLength(env, shape);
  jlong* dims = (*env)->GetLongArrayElements(env, shape, NULL);
  if (dims == NULL) return;
  const skiff_status status =
      skiff_session_set_input_shape(pointer(session), (size_t)index, (const int64_t*)dims, rank);
  (*env)->ReleaseLongArrayElements(env, shape, dims, JNI_ABORT);
  succeeded(env, native, status);
}

NATIVE(void, setInput, jlong session, jint index, jobject buffer, jboolean bind) {
  const skiff_tensor_info* info = info_of(env, native, session, false, index);
  if (info == NULL) return;
  succeeded(env, native,
            (bind ? skiff_session_bind_input : skiff_session_set_input)(
                pointer(session), (size_t)index, info->type, address(env, buffer),
                capacity(env, buffer)));
}

NATIVE(void, takeOutput, jlong session, jint index, jobject buffer, jboolean bind) {
  succeeded(env, native,
            (bind ? skiff_session_bind_output : skiff_session_copy_output)(
                pointer(session), (size_t)index, address(env, buffer), capacity(env, buffer)));
}

static skiff_frame frame_of(JNIEnv* env, jintArray geometry) {
  jint field[15];
  (*env)->GetIntArrayRegion(env, geometry, 0, sizeof field / sizeof *field, field);
  skiff_frame frame = {sizeof frame};
  /* In the order of Frame.geometry(). */
  const jint* next = field;
  frame.format = (skiff_pixel_format)*next++;
  frame.width = *next++;
  frame.height = *next++;
  frame.row_stride = (size_t)*next++;
  frame.chroma_row_stride = (size_t)*next++;
  frame.video_range = *next++;
  frame.crop_x = *next++;
  frame.crop_y = *next++;
  frame.crop_width = *next++;
  frame.crop_height = *next++;
  frame.rotation = *next++;
  frame.mirror = *next++;
  frame.bgr = *next++;
  frame.yuv_matrix = (skiff_yuv_matrix)*next++;
  frame.fit = (skiff_fit)*next;
  return frame;
}

NATIVE(void, frameToInput, jlong session, jint index, jintArray geometry, jfloatArray levels,
       jobject pixels, jobject chroma, jobject chroma_twin, jobject target) {
  const skiff_tensor_info* info = info_of(env, native, session, false, index);
  if (info == NULL) return;
  skiff_frame frame = frame_of(env, geometry);
  (*env)->GetFloatArrayRegion(env, levels, 0, 3, frame.mean);
  (*env)->GetFloatArrayRegion(env, levels, 3, 3, frame.deviation);
  (*env)->GetFloatArrayRegion(env, levels, 6, 3, frame.fill);
  frame.pixels = address(env, pixels);
  frame.pixels_bytes = capacity(env, pixels);
  frame.chroma = address(env, chroma);
  frame.chroma_bytes = capacity(env, chroma);
  if (frame.chroma_bytes != 0 && address(env, chroma_twin) == (const char*)frame.chroma + 1) {
    frame.chroma_bytes = capacity(env, chroma_twin) + 1;
  }
  succeeded(env, native,
            skiff_frame_to_input(&frame, info, address(env, target), capacity(env, target)));
}

NATIVE(void, toFrame, jlong session, jint index, jintArray geometry, jfloatArray coordinates,
       jboolean boxes) {
  const skiff_tensor_info* info = info_of(env, native, session, false, index);
  if (info == NULL) return;
  const skiff_frame frame = frame_of(env, geometry);
  const size_t count = (size_t)(*env)->GetArrayLength(env, coordinates) / (boxes ? 4 : 2);
  jfloat* values = (*env)->GetFloatArrayElements(env, coordinates, NULL);
  if (values == NULL) return;
  const skiff_status status =
      (boxes ? skiff_boxes_to_frame : skiff_points_to_frame)(&frame, info, values, count);
  (*env)->ReleaseFloatArrayElements(env, coordinates, values, 0);
  succeeded(env, native, status);
}

NATIVE(void, prepare, jlong session, jobject in_use) {
  succeeded(env, native, skiff_session_prepare(pointer(session)));
}

NATIVE(void, run, jlong session, jobject in_use) {
  succeeded(env, native, skiff_session_run(pointer(session)));
}

NATIVE(jboolean, outputProduced, jlong session, jint index) {
  int produced = 0;
  succeeded(env, native, skiff_session_output_produced(pointer(session), (size_t)index, &produced));
  return produced != 0;
}

NATIVE(jbyteArray, report, jlong session) {
  const char* lines = NULL;
  succeeded(env, native, skiff_session_report(pointer(session), &lines));
  return text_bytes(env, lines);
}

NATIVE(jboolean, inputIsState, jlong session, jint index) {
  int tied = 0;
  succeeded(env, native, skiff_session_input_is_state(pointer(session), (size_t)index, &tied));
  return tied != 0;
}

NATIVE(void, resetState, jlong session) {
  succeeded(env, native, skiff_session_reset_state(pointer(session)));
}

NATIVE(jlong, saveState, jlong session, jobject buffer) {
  size_t size = 0;
  succeeded(env, native,
            skiff_session_save_state(pointer(session), address(env, buffer), capacity(env, buffer),
                                     &size));
  return (jlong)size;
}

NATIVE(void, restoreState, jlong session, jobject buffer) {
  succeeded(
      env, native,
      skiff_session_restore_state(pointer(session), address(env, buffer), capacity(env, buffer)));
}

NATIVE(void, cancel, jlong session) { skiff_session_cancel(pointer(session)); }

NATIVE(void, setArena, jlong session, jobject memory) {
  succeeded(env, native,
            skiff_session_set_arena(pointer(session), address(env, memory), capacity(env, memory)));
}

/* Zeros after a failure, which it throws. */
static skiff_memory_info memory_of(JNIEnv* env, jclass native, jlong session) {
  const skiff_memory_info* info = NULL;
  succeeded(env, native, skiff_session_memory_info(pointer(session), &info));
  return info != NULL ? *info : (skiff_memory_info){0};
}

NATIVE(jlong, arenaBytes, jlong session) {
  return (jlong)memory_of(env, native, session).arena_bytes;
}

NATIVE(jlong, weightBytes, jlong session) {
  return (jlong)memory_of(env, native, session).weight_bytes;
}

NATIVE(void, truncateCaches, jlong session, jint length) {
  succeeded(env, native, skiff_session_truncate_caches(pointer(session), length));
}

/* A selective build without a decoder has no generator. */
#pragma weak skiff_generator_create
#pragma weak skiff_generator_destroy
#pragma weak skiff_generator_get_info
#pragma weak skiff_generator_encode
#pragma weak skiff_generator_feed
#pragma weak skiff_generator_truncate
#pragma weak skiff_generator_start
#pragma weak skiff_generator_next
#pragma weak skiff_generator_cancel
#pragma weak skiff_generator_save_state
#pragma weak skiff_generator_restore_state

NATIVE(jlong, createGenerator, jlong decoder, jlong encoder, jint context, jlong options) {
  skiff_generator* generator = NULL;
  if (skiff_generator_create == NULL) {
    raise_error(env, native, SKIFF_UNSUPPORTED, "this build of Skiff has no generator");
  } else {
    succeeded(env, native,
              skiff_generator_create(pointer(decoder), pointer(encoder), (size_t)context,
                                     pointer(options), &generator));
  }
  return handle_of(generator);
}

NATIVE(void, destroyGenerator, jlong generator) {
  succeeded(env, native, skiff_generator_destroy(pointer(generator)));
}

/* Null after a failure, which it throws. */
static const skiff_generator_info* generator_info(JNIEnv* env, jclass native, jlong generator) {
  const skiff_generator_info* info = NULL;
  succeeded(env, native, skiff_generator_get_info(pointer(generator), &info));
  return info;
}

NATIVE(jint, generatorInfo, jlong generator, jint field) {
  const skiff_generator_info* info = generator_info(env, native, generator);
  if (info == NULL) return 0;
  const size_t fields[] = {info->vocabulary, info->context, info->length};
  return (jint)fields[field];
}

NATIVE(jintArray, generatorTokens, jlong generator) {
  const skiff_generator_info* info = generator_info(env, native, generator);
  jintArray tokens = info != NULL ? (*env)->NewIntArray(env, (jsize)info->length) : NULL;
  if (tokens != NULL) (*env)->SetIntArrayRegion(env, tokens, 0, (jsize)info->length, info->tokens);
  return tokens;
}

NATIVE(void, encode, jlong generator, jobject buffer, jlongArray shape, jobject in_use) {
  const skiff_generator_info* info = generator_info(env, native, generator);
  jlong* dims = info != NULL ? (*env)->GetLongArrayElements(env, shape, NULL) : NULL;
  if (dims == NULL) return;
  const skiff_status status = skiff_generator_encode(
      pointer(generator), info->encoder_type, (const int64_t*)dims,
      (size_t)(*env)->GetArrayLength(env, shape), address(env, buffer), capacity(env, buffer));
  (*env)->ReleaseLongArrayElements(env, shape, dims, JNI_ABORT);
  succeeded(env, native, status);
}

NATIVE(jfloatArray, feed, jlong generator, jintArray tokens, jobject in_use) {
  const skiff_generator_info* info = generator_info(env, native, generator);
  jfloatArray result = info != NULL ? (*env)->NewFloatArray(env, (jsize)info->vocabulary) : NULL;
  jint* ids = result != NULL ? (*env)->GetIntArrayElements(env, tokens, NULL) : NULL;
  if (ids == NULL) return NULL;
  const float* logits = NULL;
  const skiff_status status = skiff_generator_feed(
      pointer(generator), ids, (size_t)(*env)->GetArrayLength(env, tokens), &logits);
  (*env)->ReleaseIntArrayElements(env, tokens, ids, JNI_ABORT);
  if (!succeeded(env, native, status)) return NULL;
  (*env)->SetFloatArrayRegion(env, result, 0, (jsize)info->vocabulary, logits);
  return result;
}

NATIVE(void, start, jlong generator, jintArray prompt, jint most, jintArray stop, jfloat penalty,
       jfloat temperature, jint top_k, jfloat top_p, jlong seed, jobject in_use) {
  const size_t count = prompt != NULL ? (size_t)(*env)->GetArrayLength(env, prompt) : 0;
  const size_t stop_count = (size_t)(*env)->GetArrayLength(env, stop);
  jint* stops = (*env)->GetIntArrayElements(env, stop, NULL);
  if (stops == NULL) return;
  jint* ids = prompt != NULL ? (*env)->GetIntArrayElements(env, prompt, NULL) : NULL;
  skiff_status status = SKIFF_OK;
  if (prompt == NULL || ids != NULL) {
    const skiff_sampling sampling = {sizeof sampling, (size_t)most, stops, stop_count,    penalty,
                                     temperature,     top_k,        top_p, (uint64_t)seed};
    status = skiff_generator_start(pointer(generator), ids, count, &sampling);
  }
  if (ids != NULL) (*env)->ReleaseIntArrayElements(env, prompt, ids, JNI_ABORT);
  (*env)->ReleaseIntArrayElements(env, stop, stops, JNI_ABORT);
  succeeded(env, native, status);
}

NATIVE(jint, next, jlong generator, jobject in_use) {
  int32_t token = SKIFF_NO_TOKEN;
  succeeded(env, native, skiff_generator_next(pointer(generator), &token));
  return token;
}

NATIVE(void, truncate, jlong generator, jint length) {
  succeeded(env, native, skiff_generator_truncate(pointer(generator), (size_t)length));
}

NATIVE(void, cancelGenerator, jlong generator) { skiff_generator_cancel(pointer(generator)); }

NATIVE(jlong, saveGenerator, jlong generator, jobject buffer) {
  size_t size = 0;
  succeeded(env, native,
            skiff_generator_save_state(pointer(generator), address(env, buffer),
                                       capacity(env, buffer), &size));
  return (jlong)size;
}

NATIVE(void, restoreGenerator, jlong generator, jobject buffer) {
  succeeded(env, native,
            skiff_generator_restore_state(pointer(generator), address(env, buffer),
                                          capacity(env, buffer)));
}
