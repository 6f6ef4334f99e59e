package dev.skiff;

/** How a {@link Generator} picks tokens, and when it stops. A field that is 0 has no effect. */
public final class Sampling {
  public int maxTokens;

  /** Each is the last token that is generated. */
  public int[] stopTokens = {};

  /** Above 1, makes the tokens of the context less likely. */
  public float repetitionPenalty;

  /** 0 always picks the best token, whatever topK and topP are. */
  public float temperature;

  /** Keeps that many of the best. */
  public int topK;

  /** Keeps the fewest of the best that have this share together. */
  public float topP;

  /** The same seed and context give the same token. */
  public long seed;
}
