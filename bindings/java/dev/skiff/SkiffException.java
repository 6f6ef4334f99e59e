package dev.skiff;

/** Something that Skiff refused or failed at. The session stays usable. */
public final class SkiffException extends RuntimeException {
  /** The failures of skiff_status, in its order. */
  public enum Status {
    INVALID_ARGUMENT,
    INVALID_MODEL,
    UNSUPPORTED,
    IO_ERROR,
    OUT_OF_MEMORY,
    LIMIT_EXCEEDED,
    RUN_FAILED,
    CANCELLED,
    BUSY,
    INTERNAL
  }

  private static final long serialVersionUID = 1;
  private final Status status;

  SkiffException(Status status, String message) {
    super(message);
    this.status = status;
  }

  public Status status() {
    return status;
  }
}
