package dev.skiff;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.function.LongUnaryOperator;

/**
 * A .ms file and its packed weights. Any number of threads may share it. Options go by name, as in
 * {@code Map.of("threads", 2)}; one that may be repeated takes a collection. Only {@link #close}
 * frees it.
 */
public final class Model implements AutoCloseable {
  private ByteBuffer borrowed;
  private long handle;

  private Model(Map<String, ?> options, ByteBuffer borrowed, LongUnaryOperator load) {
    this.borrowed = borrowed;
    this.handle = Native.withOptions(options, load);
  }

  public static Model load(String path) {
    return load(path, Collections.emptyMap());
  }

  public static Model load(String path, Map<String, ?> options) {
    return new Model(options, null, given -> Native.loadFile(Native.text(path), given));
  }

  public static Model load(ByteBuffer buffer) {
    return load(buffer, Collections.emptyMap());
  }

  /** Borrows a direct or mapped buffer's remaining bytes, which must then stay unchanged. */
  public static Model load(ByteBuffer buffer, Map<String, ?> options) {
    ByteBuffer bytes = Native.remainder(buffer);
    return new Model(options, bytes, given -> Native.loadMemory(bytes, given));
  }

  public static Model load(int descriptor, long offset, long length) {
    return load(descriptor, offset, length, Collections.emptyMap());
  }

  /**
   * Maps part of a file, such as an uncompressed asset. The descriptor may then be closed. On
   * Android, open the asset with {@code AssetManager.openFd}, and give the descriptor's number, the
   * start offset and the length.
   */
  public static Model load(int descriptor, long offset, long length, Map<String, ?> options) {
    return new Model(
        options, null, given -> Native.loadDescriptor(descriptor, offset, length, given));
  }

  /** The version of the native library. */
  public static String libraryVersion() {
    return Native.string(Native.version());
  }

  /** The graphs among which the option "entry" chooses, such as a TFLite file's signatures. */
  public synchronized List<String> entries() {
    List<String> names = new ArrayList<>();
    for (byte[] name; (name = Native.entryName(open(), names.size())) != null; ) {
      names.add(Native.string(name));
    }
    return names;
  }

  /** Null where the model has no such key. */
  public synchronized String metadata(String key) {
    return Native.string(Native.metadata(open(), Native.text(key)));
  }

  public Session newSession() {
    return newSession(Collections.emptyMap());
  }

  /** The options add to the model's. The session may outlive the model. */
  public synchronized Session newSession(Map<String, ?> options) {
    return new Session(
        Native.withOptions(options, given -> Native.createSession(open(), given)), borrowed);
  }

  @Override
  public synchronized void close() {
    Native.destroyModel(handle);
    handle = 0;
    borrowed = null;
  }

  ByteBuffer borrowed() {
    return borrowed;
  }

  long open() {
    if (handle == 0) throw new IllegalStateException("the model is closed");
    return handle;
  }
}
