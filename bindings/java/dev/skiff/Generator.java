package dev.skiff;

import java.nio.ByteBuffer;
import java.util.Collections;
import java.util.Map;
import java.util.function.IntPredicate;

/**
 * Generates tokens with a decoder, as Optimum or onnxruntime-genai exports it. Its context is every
 * token that was fed or generated, and a call that fails leaves that as it was. Threads that share
 * a generator take turns, except that {@link #cancel} does not wait. Only {@link #close} frees it.
 */
public final class Generator implements AutoCloseable {
  // In the order of Native.generatorInfo().
  private static final int VOCABULARY = 0;
  private static final int CONTEXT = 1;
  private static final int LENGTH = 2;

  // What the native generator points into stays reachable from here.
  private final ByteBuffer[] modelBytes = new ByteBuffer[2];

  // Changing the handle takes this lock and the generator's own; reading it takes either.
  private final Object cancelLock = new Object();
  private long handle;

  /** A context of 0 is the caches' declared length, or else 2048 tokens. */
  public Generator(Model decoder, int context) {
    this(decoder, null, context, Collections.emptyMap());
  }

  /** The encoder is null unless the decoder needs one. The generator may outlive its models. */
  public Generator(Model decoder, Model encoder, int context, Map<String, ?> options) {
    checkCount("context", context);
    synchronized (decoder) {
      synchronized (encoder == null ? decoder : encoder) {
        long source = encoder == null ? 0 : encoder.open();
        handle =
            Native.withOptions(
                options, given -> Native.createGenerator(decoder.open(), source, context, given));
        modelBytes[0] = decoder.borrowed();
        modelBytes[1] = encoder == null ? null : encoder.borrowed();
      }
    }
  }

  public synchronized int vocabulary() {
    return Native.generatorInfo(open(), VOCABULARY);
  }

  /** The most tokens that it can hold. */
  public synchronized int context() {
    return Native.generatorInfo(open(), CONTEXT);
  }

  public synchronized int length() {
    return Native.generatorInfo(open(), LENGTH);
  }

  public synchronized int[] tokens() {
    return Native.generatorTokens(open());
  }

  /**
   * Runs the encoder on a batch of one, and empties the context. The buffer is direct, and holds
   * elements of the encoder's type in native order.
   */
  public synchronized void encode(ByteBuffer elements, long... shape) {
    Native.encode(open(), Native.inNativeOrder(elements), shape.clone(), this);
  }

  /** Appends tokens to the context, and returns the logits of the last position. */
  public synchronized float[] feed(int... tokens) {
    return Native.feed(open(), tokens.clone(), this);
  }

  /**
   * Feeds the prompt, or with null goes on from the context. Then passes each token to {@code take}
   * as it comes, until the sampling ends or that returns false.
   */
  public synchronized void generate(int[] prompt, Sampling sampling, IntPredicate take) {
    checkCount("maxTokens", sampling.maxTokens);
    Native.start(
        open(),
        prompt == null ? null : prompt.clone(),
        sampling.maxTokens,
        sampling.stopTokens.clone(),
        sampling.repetitionPenalty,
        sampling.temperature,
        sampling.topK,
        sampling.topP,
        sampling.seed,
        this);
    int token;
    do {
      token = Native.next(open(), this);
    } while (token >= 0 && take.test(token));
  }

  /** Keeps the first tokens of the context. */
  public synchronized void truncate(int length) {
    checkCount("length", length);
    Native.truncate(open(), length);
  }

  public void reset() {
    truncate(0);
  }

  /** Makes the call or the generation in progress throw, with the status CANCELLED. */
  public void cancel() {
    synchronized (cancelLock) {
      if (handle != 0) Native.cancelGenerator(handle);
    }
  }

  /** The context, its caches and the encoder's output. */
  public synchronized ByteBuffer saveState() {
    long size = Native.saveGenerator(open(), null);
    ByteBuffer saved = ByteBuffer.allocateDirect(Math.toIntExact(size));
    Native.saveGenerator(open(), saved);
    return saved;
  }

  /** Takes what any generator of the same model has saved. */
  public synchronized void restoreState(ByteBuffer saved) {
    Native.restoreGenerator(open(), Native.remainder(saved));
  }

  /** Waits for a call in progress. Closing again does nothing. */
  @Override
  public synchronized void close() {
    synchronized (cancelLock) {
      if (handle != 0) Native.destroyGenerator(handle);
      handle = 0;
    }
    modelBytes[0] = modelBytes[1] = null;
  }

  private long open() {
    if (handle == 0) throw new IllegalStateException("the generator is closed");
    return handle;
  }

  private static void checkCount(String name, int value) {
    if (value < 0) throw new IllegalArgumentException(name + " cannot be " + value);
  }
}
