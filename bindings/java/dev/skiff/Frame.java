package dev.skiff;

import java.nio.ByteBuffer;

/** A camera's frame, and how it becomes an input. The fields are those of skiff_frame. */
public final class Frame {
  /** The values of skiff_pixel_format, in its order. */
  public enum Format {
    RGBA,
    BGRA,
    RGB,
    BGR,
    GREY,
    NV12,
    NV21
  }

  /** The values of skiff_yuv_matrix, in its order. */
  public enum YuvMatrix {
    BT601,
    BT709
  }

  /** The values of skiff_fit, in its order. A letterbox keeps the aspect ratio, and pads. */
  public enum Fit {
    STRETCH,
    LETTERBOX,
    LETTERBOX_TOP_LEFT
  }

  public Format format;
  public int width;
  public int height;
  public ByteBuffer pixels;

  /** In bytes; 0 for rows without padding. */
  public int rowStride;

  /** Null where it follows the last row of Y. */
  public ByteBuffer chroma;

  public int chromaRowStride;
  public boolean videoRange;
  public int cropX;
  public int cropY;
  public int cropWidth;
  public int cropHeight;

  /** Clockwise, in degrees. */
  public int rotation;

  public boolean mirror;
  public boolean bgr;

  /** value = (level - mean) / deviation, for levels from 0 to 255. */
  public final float[] mean = new float[3];

  public final float[] deviation = new float[3];

  public YuvMatrix yuvMatrix = YuvMatrix.BT601;
  public Fit fit = Fit.STRETCH;

  /** The padding's level from 0 to 255, by the input's channel. */
  public final float[] fill = new float[3];

  /** The plane that starts one byte after {@code chroma}, and so holds its last byte. */
  ByteBuffer chromaTwin;

  public Frame(Format format, int width, int height, ByteBuffer pixels) {
    this.format = format;
    this.width = width;
    this.height = height;
    this.pixels = pixels;
  }

  /**
   * The three planes of an Android image in YUV_420_888, with their strides in bytes. Where U and V
   * alternate in one block, as most cameras have them, nothing is copied.
   */
  public static Frame ofYuv420(
      int width,
      int height,
      ByteBuffer y,
      int yRowStride,
      ByteBuffer u,
      ByteBuffer v,
      int uvRowStride,
      int uvPixelStride) {
    ByteBuffer blue = Native.remainder(u);
    ByteBuffer red = Native.remainder(v);
    int columns = width - width / 2;
    int rows = height - height / 2;
    long last = (rows - 1L) * uvRowStride + (columns - 1L) * uvPixelStride;
    if (width <= 0
        || height <= 0
        || uvPixelStride <= 0
        || uvRowStride <= (columns - 1L) * uvPixelStride
        || last >= Math.min(blue.capacity(), red.capacity())) {
      throw new IllegalArgumentException(
          "the U and V planes do not hold a " + width + "x" + height + " frame at these strides");
    }
    Frame frame = new Frame(Format.NV12, width, height, y);
    frame.rowStride = yRowStride;
    long distance = Native.address(red) - Native.address(blue);
    if (uvPixelStride == 2 && Math.abs(distance) == 1 && uvRowStride >= 2L * columns) {
      frame.format = distance == 1 ? Format.NV12 : Format.NV21;
      frame.chroma = distance == 1 ? blue : red;
      frame.chromaTwin = distance == 1 ? red : blue;
      frame.chromaRowStride = uvRowStride;
      return frame;
    }
    frame.chromaRowStride = 2 * columns;
    frame.chroma = ByteBuffer.allocateDirect(Math.toIntExact(2L * columns * rows));
    for (int row = 0, to = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column, to += 2) {
        int from = row * uvRowStride + column * uvPixelStride;
        frame.chroma.put(to, blue.get(from)).put(to + 1, red.get(from));
      }
    }
    return frame;
  }

  int[] geometry() {
    return new int[] {
      format.ordinal() + 1,
      width,
      height,
      rowStride,
      chromaRowStride,
      videoRange ? 1 : 0,
      cropX,
      cropY,
      cropWidth,
      cropHeight,
      rotation,
      mirror ? 1 : 0,
      bgr ? 1 : 0,
      yuvMatrix.ordinal(),
      fit.ordinal()
    };
  }

  float[] levels() {
    return new float[] {
      mean[0], mean[1], mean[2], deviation[0], deviation[1], deviation[2], fill[0], fill[1], fill[2]
    };
  }
}
