import dev.skiff.Arena;
import dev.skiff.Frame;
import dev.skiff.Model;
import dev.skiff.Session;
import dev.skiff.SkiffException;
import dev.skiff.TensorInfo;
import java.awt.image.BufferedImage;
import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.ReadOnlyBufferException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.function.DoubleSupplier;
import javax.imageio.ImageIO;

/** Runs in a folder with the demo's files; test/python/test_bindings.py starts it. */
public class BindingTest {
  static final int STAR = 3;

  static void check(boolean condition, String what) {
    if (!condition) throw new AssertionError(what);
  }

  static <T extends Throwable> T expect(Class<T> type, String words, Runnable action) {
    try {
      action.run();
    } catch (RuntimeException thrown) {
      check(type.isInstance(thrown) && thrown.toString().contains(words), thrown.toString());
      return type.cast(thrown);
    }
    throw new AssertionError("nothing was thrown for: " + words);
  }

  /** The file's bytes, behind a few that do not belong to it. */
  static ByteBuffer read(String path) throws IOException {
    byte[] bytes = Files.readAllBytes(Path.of(path));
    ByteBuffer buffer = ByteBuffer.allocateDirect(bytes.length + 3).order(ByteOrder.nativeOrder());
    return buffer.position(3).put(bytes).position(3);
  }

  static boolean seesStar(ByteBuffer probabilities) {
    return probabilities.getFloat(Float.BYTES * STAR) > 0.9;
  }

  static void copiesAndDescribes() throws IOException {
    try (Model model = Model.load("model.ms", Map.of("threads", 2));
        Session session = model.newSession()) {
      TensorInfo input = session.inputInfo(session.findInput("image"));
      check(input.name.equals("image") && input.type == TensorInfo.Type.FLOAT32, "input");
      check(Arrays.equals(input.shape, new long[] {1, 3, 32, 32}) && input.bytes == 12288, "shape");
      check(session.arenaBytes() > input.bytes && model.metadata("none") == null, "facts");
      session.setInput(0, read("input.bin"));
      session.run();
      check(seesStar(session.output(session.findOutput("probabilities"))), "copied");
    }
  }

  static void keepsWhatItBorrows() throws IOException {
    Model model = Model.load(read("model.ms"), Map.of("kernels", "reference"));
    try (Session session = model.newSession()) {
      model.close();
      model = null;
      ByteBuffer output = session.outputInfo(0).allocate();
      session.bindInput(0, read("input.bin"));
      session.bindOutput(0, output);
      System.gc();
      for (int i = 0; i < 50; ++i) ByteBuffer.allocateDirect(12291);
      session.run();
      check(seesStar(output), "bound");
    }
  }

  /** The standard input is a file with the model at an offset, as in an APK. */
  static void loadsFromADescriptor() throws IOException {
    try (Model model = Model.load(0, 4100, new File("model.ms").length());
        Session session = model.newSession()) {
      session.setInput(0, read("input.bin"));
      session.run();
      check(seesStar(session.output(0)), "from a descriptor");
    }
  }

  static void takesFrames() throws IOException {
    BufferedImage picture = ImageIO.read(new File("picture.png"));
    int size = picture.getWidth();
    ByteBuffer pixels = ByteBuffer.allocateDirect(size * size * 4).order(ByteOrder.LITTLE_ENDIAN);
    pixels.asIntBuffer().put(picture.getRGB(0, 0, size, size, null, 0, size));
    try (Model model = Model.load("model.ms");
        Session session = model.newSession()) {
      Frame frame = new Frame(Frame.Format.BGRA, size, size, pixels);
      frame.cropX = 5;
      frame.cropY = 9;
      frame.cropWidth = 32;
      frame.cropHeight = 32;
      frame.rotation = 90;
      Arrays.fill(frame.mean, 1);
      Arrays.fill(frame.deviation, 2);
      ByteBuffer input = session.inputInfo(0).allocate();
      session.frameToInput(frame, 0, input);
      int red = picture.getRGB(5, 9 + 31) >> 16 & 255;
      check(input.getFloat(0) == (red - 1) / 2f, "the corner of a turned frame");
      frame.height = size + 1;
      expect(SkiffException.class, "too few", () -> session.frameToInput(frame, 0, input));
    }
  }

  static void letterboxes() {
    // BT.709's red, in a frame of 2 x 1.
    ByteBuffer pixels = ByteBuffer.allocateDirect(4).put(new byte[] {63, 63, 102, (byte) 240});
    try (Model model = Model.load("model.ms");
        Session session = model.newSession()) {
      Frame frame = new Frame(Frame.Format.NV12, 2, 1, pixels.rewind());
      frame.videoRange = true;
      frame.yuvMatrix = Frame.YuvMatrix.BT709;
      frame.fit = Frame.Fit.LETTERBOX;
      frame.fill[0] = 114;
      ByteBuffer input = session.inputInfo(0).allocate();
      session.frameToInput(frame, 0, input);
      check(Math.abs(input.getFloat(0) - 114 / 255f) < 1e-6, "padding");
      check(input.getFloat(8 * 32 * Float.BYTES) > 0.99, "red below eight rows of it");
      float[] points = {0, 0, 32, 24};
      float[] box = points.clone();
      session.pointsToFrame(frame, 0, points);
      session.boxesToFrame(frame, 0, box);
      check(Arrays.equals(points, new float[] {0, -0.5f, 2, 1}), "points");
      check(Arrays.equals(box, new float[] {0, 0, 2, 1}), "a clipped box");
      expect(
          IllegalArgumentException.class,
          "four",
          () -> session.boxesToFrame(frame, 0, new float[6]));
    }
  }

  /** The model adds its first input to its second, which is state. */
  static void keepsState(String path) {
    try (Model model = Model.load(path, Map.of("state", List.of("t0_0=x1")));
        Session session = model.newSession()) {
      session.setInput(0, session.inputInfo(0).allocate().putFloat(0, 2));
      DoubleSupplier next =
          () -> {
            session.run();
            return session.outputProduced(0) ? session.output(0).getFloat(0) : Double.NaN;
          };
      check(!session.inputIsState(0) && session.inputIsState(1), "ties");
      check(next.getAsDouble() == 2, "first");
      ByteBuffer saved = session.saveState();
      check(next.getAsDouble() == 4 && next.getAsDouble() == 6, "later");
      session.restoreState(saved);
      check(next.getAsDouble() == 4, "restored");
      session.resetState();
      check(next.getAsDouble() == 2, "reset");
    }
  }

  /** The model appends its second input to its first, which is a cache. */
  static void truncatesCaches(String path) {
    try (Model model = Model.load(path, Map.of("state", List.of("t0_0=x0")));
        Session session = model.newSession()) {
      for (int value = 1; value <= 4; ++value) {
        if (value == 4) session.truncateCaches(1);
        session.setInput(1, session.inputInfo(1).allocate().putFloat(0, value));
        session.run();
      }
      ByteBuffer cache = session.output(0);
      check(cache.remaining() == 8 && cache.getFloat(0) == 1 && cache.getFloat(4) == 4, "cut");
      expect(SkiffException.class, "cannot be cut to 3", () -> session.truncateCaches(3));
      expect(IllegalArgumentException.class, "-1", () -> session.truncateCaches(-1));
    }
  }

  /** Android's U and V planes each end with their last sample, so neither holds all of both. */
  static void takesAndroidPlanes() {
    int width = 6;
    int height = 4;
    int stride = 8;
    byte[] noise = new byte[stride * height * 3 / 2];
    new Random(1).nextBytes(noise);
    ByteBuffer whole = ByteBuffer.allocateDirect(noise.length).put(noise).clear();
    int start = stride * height;
    ByteBuffer y = whole.slice(0, start - stride + width);
    ByteBuffer first = whole.slice(start, stride + width - 1);
    ByteBuffer second = whole.slice(start + 1, stride + width - 1);
    try (Model model = Model.load("model.ms");
        Session session = model.newSession()) {
      for (Frame.Format format : List.of(Frame.Format.NV12, Frame.Format.NV21)) {
        Frame plain = new Frame(format, width, height, whole);
        plain.rowStride = stride;
        ByteBuffer expected = session.inputInfo(0).allocate();
        session.frameToInput(plain, 0, expected);

        ByteBuffer u = format == Frame.Format.NV12 ? first : second;
        ByteBuffer v = format == Frame.Format.NV12 ? second : first;
        for (Frame frame :
            List.of(
                Frame.ofYuv420(width, height, y, stride, u, v, stride, 2),
                Frame.ofYuv420(width, height, y, stride, planar(u), planar(v), stride / 2, 1))) {
          ByteBuffer input = session.inputInfo(0).allocate();
          session.frameToInput(frame, 0, input);
          // NV12 and NV21 add the same terms in different orders.
          for (int at = 0; at < input.capacity(); at += Float.BYTES) {
            check(Math.abs(input.getFloat(at) - expected.getFloat(at)) < 1e-6, format + " planes");
          }
        }
      }
    }
    expect(
        IllegalArgumentException.class,
        "do not hold",
        () -> Frame.ofYuv420(width + 2, height, y, stride, first, second, stride, 2));
  }

  static ByteBuffer planar(ByteBuffer alternating) {
    ByteBuffer plane = ByteBuffer.allocateDirect((alternating.capacity() + 1) / 2);
    for (int i = 0; i < plane.capacity(); ++i) plane.put(i, alternating.get(2 * i));
    return plane;
  }

  static void takesTheNamesOfSignatures(String path) {
    try (Model model = Model.load(path);
        Session add = model.newSession();
        Session peek = model.newSession(Map.of("entry", "peek"))) {
      check(model.entries().equals(List.of("add", "peek")), "entries");
      add.setInput(add.findInput("amount"), add.inputInfo(0).allocate().putFloat(0, 5));
      add.run();
      check(add.output(add.findOutput("sum")).getFloat(0) == 5 && add.report().isEmpty(), "sum");
      check(peek.findInput("factor") == 0 && peek.findOutput("product") == 0, "another entry");
      expect(SkiffException.class, "no input", () -> peek.findInput("amount"));
    }
  }

  static void sharesAnArena() throws IOException {
    try (Model model = Model.load("model.ms");
        Session star = model.newSession();
        Session blank = model.newSession()) {
      check(star.weightBytes() > 0, "weights");
      Arena arena = new Arena(star.arenaBytes());
      star.setArena(arena);
      blank.setArena(arena);
      expect(SkiffException.class, "budget", () -> star.setArena(new Arena(64)));
      arena = null;
      System.gc();
      star.setInput(0, read("input.bin"));
      blank.setInput(0, blank.inputInfo(0).allocate());
      star.run();
      check(seesStar(star.output(0)), "in the arena");
      blank.run();
      expect(IllegalStateException.class, "another session", () -> star.output(0));

      ByteBuffer scores = star.outputInfo(0).allocate();
      star.bindOutput(0, scores);
      CompletableFuture<Void> rival =
          CompletableFuture.runAsync(
              () -> {
                for (int i = 0; i < 500; ++i) blank.run();
              });
      while (!rival.isDone()) {
        star.run();
        check(seesStar(scores), "taking turns");
      }
      rival.join();
      star.setArena(null);
      star.run();
      blank.run();
      check(seesStar(star.output(0)), "in its own arena again");
    }
  }

  static void refusesMisuse() {
    SkiffException missing = expect(SkiffException.class, "n\u00f6ne", () -> Model.load("n\u00f6ne"));
    check(missing.status() == SkiffException.Status.IO_ERROR, "status");
    expect(SkiffException.class, "descriptor", () -> Model.load(-1, 0, 0, Map.of()));
    expect(SkiffException.class, "no option", () -> Model.load("model.ms", Map.of("speed", 9)));
    expect(NullPointerException.class, "", () -> Model.load((String) null));

    Model model = Model.load("model.ms");
    Session session = model.newSession();
    ByteBuffer input = session.inputInfo(0).allocate();
    ByteBuffer bigEndian = input.duplicate();
    ByteBuffer onHeap = ByteBuffer.allocate(input.capacity());
    expect(SkiffException.class, "has not been set", session::run);
    expect(SkiffException.class, "has no result", () -> session.output(0));
    expect(SkiffException.class, "no input", () -> session.inputInfo(-1));
    expect(SkiffException.class, "no input", () -> session.bindInput(1, input));
    expect(SkiffException.class, "takes float32", () -> session.setInputShape(0, 1, 2));
    expect(IllegalArgumentException.class, "allocateDirect", () -> session.setInput(0, onHeap));
    expect(IllegalArgumentException.class, "nativeOrder", () -> session.setInput(0, bigEndian));
    expect(ReadOnlyBufferException.class, "", () -> session.bindOutput(0, input.asReadOnlyBuffer()));
    expect(SkiffException.class, "not 8", () -> session.setInput(0, input.limit(8)));

    for (int i = 0; i < 2; ++i) {
      session.close();
      model.close();
    }
    session.cancel();
    expect(IllegalStateException.class, "closed", session::run);
    expect(IllegalStateException.class, "closed", () -> session.output(0));
    expect(IllegalStateException.class, "closed", () -> session.bindInput(0, input));
    expect(IllegalStateException.class, "closed", model::newSession);
  }

  static void closesDuringRuns() throws InterruptedException {
    try (Model model = Model.load("model.ms")) {
      Session session = model.newSession();
      session.bindInput(0, session.inputInfo(0).allocate());
      CountDownLatch running = new CountDownLatch(1);
      Runnable runForEver =
          () -> {
            for (; ; ) {
              running.countDown();
              session.run();
            }
          };
      CompletableFuture<Void> worker =
          CompletableFuture.runAsync(() -> expect(IllegalStateException.class, "closed", runForEver));
      running.await();
      session.close();
      worker.join();
    }
  }

  public static void main(String[] arguments) throws Exception {
    copiesAndDescribes();
    keepsWhatItBorrows();
    loadsFromADescriptor();
    takesFrames();
    letterboxes();
    takesAndroidPlanes();
    keepsState(arguments[0]);
    takesTheNamesOfSignatures(arguments[1]);
    truncatesCaches(arguments[2]);
    sharesAnArena();
    refusesMisuse();
    closesDuringRuns();
    System.out.println("passed");
  }
}
