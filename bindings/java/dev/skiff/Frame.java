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

  public Frame(Format format, int width, int height, ByteBuffer pixels) {
    this.format = format;
    this.width = width;
    this.height = height;
    this.pixels = pixels;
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
      bgr ? 1 : 0
    };
  }

  float[] levels() {
    return new float[] {mean[0], mean[1], mean[2], deviation[0], deviation[1], deviation[2]};
  }
}
