package dev.skiff;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.Collections;
import java.util.Map;
import java.util.function.LongUnaryOperator;

/** The C API. Every buffer is direct, and is used from 0 to its capacity. */
final class Native {
  static {
    System.loadLibrary("skiff_jni");
  }

  private Native() {}

  static ByteBuffer text(String value) {
    if (value.indexOf(0) >= 0) throw new IllegalArgumentException("a name holds a NUL character");
    byte[] bytes = value.getBytes(StandardCharsets.UTF_8);
    return ByteBuffer.allocateDirect(bytes.length + 1).put(bytes);
  }

  static String string(byte[] bytes) {
    return bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
  }

  /** What lies between a buffer's position and its limit. */
  static ByteBuffer remainder(ByteBuffer buffer) {
    if (!buffer.isDirect()) {
      throw new IllegalArgumentException("the buffer must come from ByteBuffer.allocateDirect");
    }
    return buffer.slice();
  }

  /** The same, for elements of several bytes. */
  static ByteBuffer inNativeOrder(ByteBuffer buffer) {
    if (buffer.order() != ByteOrder.nativeOrder()) {
      throw new IllegalArgumentException("the buffer needs .order(ByteOrder.nativeOrder())");
    }
    return remainder(buffer);
  }

  /** Calls {@code create} with a handle of the options, which may be repeated in a collection. */
  static long withOptions(Map<String, ?> options, LongUnaryOperator create) {
    long handle = createOptions();
    try {
      for (Map.Entry<String, ?> option : options.entrySet()) {
        Object given = option.getValue();
        Iterable<?> values =
            given instanceof Collection
                ? (Iterable<?>) given
                : Collections.singleton(given);
        for (Object value : values) setOption(handle, text(option.getKey()), text(value.toString()));
      }
      return create.applyAsLong(handle);
    } finally {
      destroyOptions(handle);
    }
  }

  /** Called by jni.c. */
  private static void raise(int status, byte[] message) {
    SkiffException.Status[] known = SkiffException.Status.values();
    // A later libskiff may have more.
    throw new SkiffException(
        status <= known.length ? known[status - 1] : SkiffException.Status.INTERNAL,
        string(message));
  }

  static native byte[] version();

  static native long address(ByteBuffer buffer);

  private static native long createOptions();

  private static native void setOption(long options, ByteBuffer name, ByteBuffer value);

  private static native void destroyOptions(long options);

  static native long loadFile(ByteBuffer path, long options);

  static native long loadMemory(ByteBuffer bytes, long options);

  static native long loadDescriptor(int descriptor, long offset, long length, long options);

  static native byte[] entryName(long model, int index);

  static native byte[] metadata(long model, ByteBuffer key);

  static native void destroyModel(long model);

  static native long createSession(long model, long options);

  static native void destroySession(long session);

  static native int count(long session, boolean output);

  static native int find(long session, boolean output, ByteBuffer name);

  static native TensorInfo info(long session, boolean output, int index);

  static native int elementSize(long session, boolean output, int index);

  static native void setInputShape(long session, int index, long[] shape);

  static native void setInput(long session, int index, ByteBuffer buffer, boolean bind);

  static native void takeOutput(long session, int index, ByteBuffer buffer, boolean bind);

  static native void frameToInput(
      long session,
      int index,
      int[] geometry,
      float[] levels,
      ByteBuffer pixels,
      ByteBuffer chroma,
      ByteBuffer chromaTwin,
      ByteBuffer target);

  static native void toFrame(
      long session, int index, int[] geometry, float[] coordinates, boolean boxes);

  /** As an argument, {@code inUse} and its buffers are safe from the garbage collector. */
  static native void prepare(long session, Session inUse);

  static native void run(long session, Session inUse);

  static native boolean outputProduced(long session, int index);

  static native byte[] report(long session);

  static native boolean inputIsState(long session, int index);

  static native void resetState(long session);

  /** Returns the size; a null buffer only asks for it. */
  static native long saveState(long session, ByteBuffer buffer);

  static native void restoreState(long session, ByteBuffer buffer);

  static native void cancel(long session);

  static native void setArena(long session, ByteBuffer memory);

  static native long arenaBytes(long session);

  static native long weightBytes(long session);

  static native void truncateCaches(long session, int length);

  static native long createGenerator(long decoder, long encoder, int context, long options);

  static native void destroyGenerator(long generator);

  /** The vocabulary, the context or the length. */
  static native int generatorInfo(long generator, int field);

  static native int[] generatorTokens(long generator);

  static native void encode(long generator, ByteBuffer elements, long[] shape, Generator inUse);

  static native float[] feed(long generator, int[] tokens, Generator inUse);

  static native void start(
      long generator,
      int[] prompt,
      int maxTokens,
      int[] stopTokens,
      float repetitionPenalty,
      float temperature,
      int topK,
      float topP,
      long seed,
      Generator inUse);

  static native int next(long generator, Generator inUse);

  static native void truncate(long generator, int length);

  static native void cancelGenerator(long generator);

  static native long saveGenerator(long generator, ByteBuffer buffer);

  static native void restoreGenerator(long generator, ByteBuffer buffer);
}
