import dev.skiff.Generator;
import dev.skiff.Model;
import dev.skiff.Sampling;
import dev.skiff.SkiffException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/**
 * GeneratorTest DECODER [ENCODER] prints greedy and then sampled tokens, which
 * test/python/test_generator_bindings.py compares.
 */
public class GeneratorTest {
  static final int[] PROMPT = {3, 1, 4, 1, 5};

  static void check(boolean condition, String what) {
    if (!condition) throw new AssertionError(what);
  }

  static void expect(String words, Runnable action) {
    try {
      action.run();
    } catch (SkiffException | IllegalArgumentException | IllegalStateException thrown) {
      check(thrown.toString().contains(words), thrown.toString());
      return;
    }
    throw new AssertionError("nothing was thrown for: " + words);
  }

  static List<Integer> generate(Generator generator, int[] prompt, Sampling sampling) {
    List<Integer> tokens = new ArrayList<>();
    generator.generate(prompt, sampling, tokens::add);
    return tokens;
  }

  public static void main(String[] paths) {
    Generator generator;
    try (Model decoder = Model.load(paths[0]);
        Model encoder = paths.length > 1 ? Model.load(paths[1]) : null) {
      generator = new Generator(decoder, encoder, 32, Map.of("threads", 2));
    }
    if (paths.length > 1) {
      ByteBuffer source = ByteBuffer.allocateDirect(32).order(ByteOrder.nativeOrder());
      source.asLongBuffer().put(new long[] {5, 9, 141, 7});
      expect("32 bytes", () -> generator.encode(source, 1, 3));
      generator.encode(source, 1, 4);
    }
    Sampling sampling = new Sampling();
    sampling.maxTokens = 12;
    List<Integer> greedy = generate(generator, PROMPT, sampling);
    System.out.println(greedy);
    check(generator.length() == 17 && generator.tokens()[16] == greedy.get(11), "the context");
    check(generator.vocabulary() == 200 && generator.context() == 32, "facts");

    generator.reset();
    float[] logits = generator.feed(PROMPT);
    for (float logit : logits) check(logit <= logits[greedy.get(0)], "logits");
    ByteBuffer saved = generator.saveState();
    expect("empty", () -> generator.generate(new int[0], sampling, token -> true));
    expect("token 200", () -> generator.feed(200));
    expect("length cannot be -1", () -> generator.truncate(-1));
    expect("is full", () -> generator.generate(null, new Sampling(), token -> true));
    generator.restoreState(saved);
    generator.generate(null, sampling, token -> false);
    expect(
        "cancelled",
        () ->
            generator.generate(
                null,
                sampling,
                token -> {
                  generator.cancel();
                  return true;
                }));
    sampling.stopTokens = new int[] {greedy.get(2)};
    check(generate(generator, null, sampling).equals(greedy.subList(2, 3)), "a stop token");

    generator.reset();
    sampling.stopTokens = new int[0];
    sampling.repetitionPenalty = 1.25f;
    sampling.temperature = 2;
    sampling.topK = 30;
    sampling.topP = 0.75f;
    sampling.seed = 11;
    System.out.println(generate(generator, PROMPT, sampling));
    generator.close();
    generator.close();
    expect("closed", generator::length);
  }
}
