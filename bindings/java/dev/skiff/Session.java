package dev.skiff;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.ReadOnlyBufferException;
import java.util.Arrays;

/**
 * Runs a model. Threads that share a session take turns, except that {@link #cancel} does not wait.
 * Only {@link #close} frees it.
 *
 * <p>Buffers are direct and in {@link ByteOrder#nativeOrder}, as {@link TensorInfo#allocate} makes
 * them. Each is used from its position to its limit, and its position does not move.
 */
public final class Session implements AutoCloseable {
  private static final boolean INPUT = false;
  private static final boolean OUTPUT = true;

  // What the native session points into stays reachable from here.
  private ByteBuffer modelBytes;
  private final ByteBuffer[] boundInputs;
  private final ByteBuffer[] boundOutputs;
  private Arena arena;

  // Stands for this session in an arena, which thus does not keep its buffers alive.
  private final Object token = new Object();

  // Changing the handle takes this lock and the session's own; reading it takes either.
  private final Object cancelLock = new Object();
  private long handle;

  Session(long handle, ByteBuffer modelBytes) {
    this.handle = handle;
    this.modelBytes = modelBytes;
    boundInputs = new ByteBuffer[Native.count(handle, INPUT)];
    boundOutputs = new ByteBuffer[Native.count(handle, OUTPUT)];
  }

  public int inputCount() {
    return boundInputs.length;
  }

  public int outputCount() {
    return boundOutputs.length;
  }

  public synchronized int findInput(String name) {
    return Native.find(open(), INPUT, Native.text(name));
  }

  public synchronized int findOutput(String name) {
    return Native.find(open(), OUTPUT, Native.text(name));
  }

  public synchronized TensorInfo inputInfo(int index) {
    return Native.info(open(), INPUT, index);
  }

  public synchronized TensorInfo outputInfo(int index) {
    return Native.info(open(), OUTPUT, index);
  }

  /** A new shape forgets the input's data. */
  public synchronized void setInputShape(int index, long... shape) {
    Native.setInputShape(open(), index, shape.clone());
  }

  /** Copies the elements, which stay for later runs. */
  public synchronized void setInput(int index, ByteBuffer elements) {
    Native.setInput(open(), index, checked(INPUT, index, elements), false);
    boundInputs[index] = null;
  }

  /** Has every run read the buffer. */
  public synchronized void bindInput(int index, ByteBuffer elements) {
    ByteBuffer bound = checked(INPUT, index, elements);
    Native.setInput(open(), index, bound, true);
    boundInputs[index] = bound;
  }

  /** Has every run write the output to the buffer; null ends that. */
  public synchronized void bindOutput(int index, ByteBuffer target) {
    ByteBuffer bound = target == null ? null : checked(OUTPUT, index, writable(target));
    Native.takeOutput(open(), index, bound, true);
    boundOutputs[index] = bound;
  }

  /** Writes a camera's frame to {@code target}, as the elements of an input. */
  public synchronized void frameToInput(Frame frame, int index, ByteBuffer target) {
    ByteBuffer chroma = frame.chroma == null ? null : Native.remainder(frame.chroma);
    Native.frameToInput(
        open(),
        index,
        frame.geometry(),
        frame.levels(),
        Native.remainder(frame.pixels),
        chroma,
        frame.chromaTwin,
        checked(INPUT, index, writable(target)));
  }

  /**
   * Replaces points, each x and y, in pixels of an input with where they lie in the whole frame. Its
   * pixels are not read.
   */
  public synchronized void pointsToFrame(Frame frame, int index, float[] points) {
    if (points.length % 2 != 0) throw new IllegalArgumentException("a point has two coordinates");
    Native.toFrame(open(), index, frame.geometry(), points, false);
  }

  /** The same for boxes, each left, top, right and bottom, which are also clipped to the crop. */
  public synchronized void boxesToFrame(Frame frame, int index, float[] boxes) {
    if (boxes.length % 4 != 0) throw new IllegalArgumentException("a box has four coordinates");
    Native.toFrame(open(), index, frame.geometry(), boxes, true);
  }

  /** Optional: a run prepares when it has to. */
  public synchronized void prepare() {
    synchronized (arenaLock()) {
      Native.prepare(open(), this);
    }
  }

  public synchronized void run() {
    synchronized (arenaLock()) {
      long session = open();
      if (arena != null) arena.user = token;
      Native.run(session, this);
    }
  }

  /** Makes a run in progress on another thread throw, with the status CANCELLED. */
  public void cancel() {
    synchronized (cancelLock) {
      if (handle != 0) Native.cancel(handle);
    }
  }

  /** The latest run's result, in a new buffer. */
  public synchronized ByteBuffer output(int index) {
    ByteBuffer result = outputInfo(index).allocate();
    copyOutput(index, result);
    return result;
  }

  public synchronized void copyOutput(int index, ByteBuffer target) {
    ByteBuffer elements = checked(OUTPUT, index, writable(target));
    synchronized (arenaLock()) {
      if (arena != null && arena.user != null && arena.user != token) {
        throw new IllegalStateException(
            "another session has run in the arena since; bind a buffer to keep an output");
      }
      Native.takeOutput(open(), index, elements, false);
    }
  }

  /** False where the output's branch was off in the latest run. */
  public synchronized boolean outputProduced(int index) {
    return Native.outputProduced(open(), index);
  }

  /** What the model's verbose checks found in the latest run, a line for each. */
  public synchronized String report() {
    return Native.string(Native.report(open()));
  }

  /** Whether an output feeds the input, so that the caller need not. */
  public synchronized boolean inputIsState(int index) {
    return Native.inputIsState(open(), index);
  }

  public synchronized void resetState() {
    Native.resetState(open());
  }

  /** Cuts every state that runs lengthen back to this length. */
  public synchronized void truncateCaches(int length) {
    if (length < 0) throw new IllegalArgumentException("length cannot be " + length);
    Native.truncateCaches(open(), length);
  }

  public synchronized ByteBuffer saveState() {
    ByteBuffer saved = ByteBuffer.allocateDirect(Math.toIntExact(Native.saveState(open(), null)));
    Native.saveState(open(), saved);
    return saved;
  }

  /** Takes what any session of the same model, entry and ties has saved. */
  public synchronized void restoreState(ByteBuffer saved) {
    Native.restoreState(open(), Native.remainder(saved));
  }

  /** Needs a prepared session. */
  public synchronized long arenaBytes() {
    return Native.arenaBytes(open());
  }

  /** Needs a prepared session. Sessions of one model share their weights. */
  public synchronized long weightBytes() {
    return Native.weightBytes(open());
  }

  /** Works in {@code shared} from now on and frees its own arena; null goes back to that. */
  public synchronized void setArena(Arena shared) {
    synchronized (shared == null ? this : shared) {
      Native.setArena(open(), shared == null ? null : shared.memory);
    }
    arena = shared;
  }

  /** Waits for a run in progress. Closing again does nothing. */
  @Override
  public synchronized void close() {
    synchronized (cancelLock) {
      Native.destroySession(handle);
      handle = 0;
    }
    Arrays.fill(boundInputs, null);
    Arrays.fill(boundOutputs, null);
    modelBytes = null;
    arena = null;
  }

  /** Taken after the session's own lock, never before. */
  private Object arenaLock() {
    return arena == null ? this : arena;
  }

  private long open() {
    if (handle == 0) throw new IllegalStateException("the session is closed");
    return handle;
  }

  private ByteBuffer checked(boolean output, int index, ByteBuffer buffer) {
    ByteBuffer remainder = Native.remainder(buffer);
    return Native.elementSize(open(), output, index) == 1 ? remainder : Native.inNativeOrder(buffer);
  }

  private static ByteBuffer writable(ByteBuffer buffer) {
    if (buffer.isReadOnly()) throw new ReadOnlyBufferException();
    return buffer;
  }
}
