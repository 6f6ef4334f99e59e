/* Generates tokens with a language or speech model, as Optimum or onnxruntime-genai exports it.
 *
 *   load a model -> create a generator -> start with a prompt -> take the next token until the end
 *
 * The rules of skiff.h hold, with a generator in the place of a session. Its *context* is every
 * token that was fed or generated. A call that fails leaves the context as it was.
 */
#ifndef SKIFF_GENERATOR_H_
#define SKIFF_GENERATOR_H_

#include "skiff.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct skiff_generator skiff_generator;

/* `encoder` is NULL unless the decoder takes an encoder's output. `context` is the most tokens that
 * it can hold; 0 takes the caches' declared length, or else 2048. The options are a session's.
 * A model with an input or output that it cannot place gives SKIFF_UNSUPPORTED. */
SKIFF_API skiff_status skiff_generator_create(const skiff_model* decoder,
                                              const skiff_model* encoder, size_t context,
                                              const skiff_options* options,
                                              skiff_generator** generator);
/* Fails only with SKIFF_BUSY, and then destroys nothing. */
SKIFF_API skiff_status skiff_generator_destroy(skiff_generator* generator);

typedef struct skiff_generator_info {
  size_t vocabulary;
  size_t context;
  size_t length;           /* of the context */
  const int32_t* tokens;   /* valid until the next call that changes the context */
  uint64_t compiles;       /* of plans, so far */
  skiff_type encoder_type; /* of the encoder's input; SKIFF_UNKNOWN_TYPE without an encoder */
} skiff_generator_info;

/* The info lives as long as the generator, and is brought up to date when it is asked for again. */
SKIFF_API skiff_status skiff_generator_get_info(skiff_generator* generator,
                                                const skiff_generator_info** info);

/* Runs the encoder on a batch of one, such as a spectrogram or a sentence's tokens, and empties the
 * context. The output serves until the next such call. `bytes` must be what `dims` take. */
SKIFF_API skiff_status skiff_generator_encode(skiff_generator* generator, skiff_type type,
                                              const int64_t* dims, size_t rank, const void* data,
                                              size_t bytes);

/* Appends tokens to the context. Unless it is NULL, `logits` gets those of the last position, one
 * for each token of the vocabulary, which are valid until the next call that changes the context.
 * Tokens that do not fit give SKIFF_LIMIT_EXCEEDED. */
SKIFF_API skiff_status skiff_generator_feed(skiff_generator* generator, const int32_t* tokens,
                                            size_t count, const float** logits);

/* Keeps the first `length` tokens of the context, and ends a generation. 0 resets it. */
SKIFF_API skiff_status skiff_generator_truncate(skiff_generator* generator, size_t length);

/* Start from `skiff_sampling sampling = {sizeof sampling};`. A field that is 0 has no effect. */
typedef struct skiff_sampling {
  size_t struct_size;
  size_t max_tokens;
  const int32_t* stop_tokens; /* each of which is the last token that is generated */
  size_t stop_count;

  /* Applied in this order. */
  float repetition_penalty; /* above 1, makes the tokens of the context less likely */
  float temperature;        /* 0 always picks the best token, whatever top_k and top_p are */
  int32_t top_k;            /* keeps that many of the best */
  float top_p;              /* keeps the fewest of the best that have this share together */
  uint64_t seed;            /* the same seed and context give the same token */
} skiff_sampling;

/* Feeds the prompt and begins a generation. With a NULL prompt it goes on from the context, and
 * with NULL sampling it is greedy. */
SKIFF_API skiff_status skiff_generator_start(skiff_generator* generator, const int32_t* prompt,
                                             size_t count, const skiff_sampling* sampling);

#define SKIFF_NO_TOKEN (-1)

/* Picks a token and appends it to the context. After a stop token or max_tokens, and on failure,
 * it gives SKIFF_NO_TOKEN. A full context is a failure. */
SKIFF_API skiff_status skiff_generator_next(skiff_generator* generator, int32_t* token);

/* Ends the call in progress with SKIFF_CANCELLED, and also a generation that is between two tokens.
 * Any thread may call it. The next encode, feed or start works again, and only start begins another
 * generation. */
SKIFF_API skiff_status skiff_generator_cancel(skiff_generator* generator);

/* Gives the size of the context, its caches and the encoder's output in `bytes`, and unless `data`
 * is NULL writes them there. */
SKIFF_API skiff_status skiff_generator_save_state(skiff_generator* generator, void* data,
                                                  size_t capacity, size_t* bytes);
/* Takes what a generator of the same model has saved, and ends a generation. It cannot tell models
 * apart that differ only in their weights. */
SKIFF_API skiff_status skiff_generator_restore_state(skiff_generator* generator, const void* data,
                                                     size_t bytes);

#ifdef __cplusplus
}
#endif

#endif /* SKIFF_GENERATOR_H_ */
