package dev.skiff;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** An input or an output, as it was when it was asked for. */
public final class TensorInfo {
  /** An element type. */
  public enum Type {
    FLOAT32(0),
    FLOAT16(1),
    INT8(2),
    INT32(3),
    UINT8(4),
    UINT32(8),
    UNKNOWN(16),
    INT64(17),
    BOOL(18),
    INT16(19),
    UINT16(20),
    UINT64(21),
    FLOAT64(22),
    BFLOAT16(23);

    private final int code;

    Type(int code) {
      this.code = code;
    }

    private static Type of(int code) {
      for (Type type : values()) {
        if (type.code == code) return type;
      }
      return UNKNOWN;
    }
  }

  public final String name;
  public final Type type;

  /** Null while the rank is not known; -1 for an extent that is not. */
  public final long[] shape;

  /** 0 while the shape is not known. */
  public final long bytes;

  /** real = scale * (q - zeroPoint). Empty unless the tensor is quantized. */
  public final float[] scales;

  public final int[] zeroPoints;
  public final int quantizedAxis;

  /** Called by jni.c, with arrays as their bytes. */
  private TensorInfo(
      byte[] name, int type, byte[] dims, long bytes, byte[] scales, byte[] zeroPoints, int axis) {
    this.name = Native.string(name);
    this.type = Type.of(type);
    this.shape = dims == null ? null : new long[dims.length / Long.BYTES];
    this.bytes = bytes;
    this.scales = new float[scales.length / Float.BYTES];
    this.zeroPoints = new int[this.scales.length];
    this.quantizedAxis = axis;
    if (dims != null) wrap(dims).asLongBuffer().get(this.shape);
    wrap(scales).asFloatBuffer().get(this.scales);
    wrap(zeroPoints).asIntBuffer().get(this.zeroPoints);
  }

  /** A direct buffer of this tensor's size, in the CPU's byte order. */
  public ByteBuffer allocate() {
    if (bytes > Integer.MAX_VALUE) throw new IllegalStateException(name + " is too large");
    return ByteBuffer.allocateDirect((int) bytes).order(ByteOrder.nativeOrder());
  }

  private static ByteBuffer wrap(byte[] bytes) {
    return ByteBuffer.wrap(bytes).order(ByteOrder.nativeOrder());
  }
}
