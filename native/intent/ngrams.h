/* A text as hashed word and character n-grams. A change here makes stored weights meaningless: change MAGIC too. */
#ifndef INTENT_NGRAMS_H
#define INTENT_NGRAMS_H

#include <stddef.h>
#include <stdint.h>

enum {
    MAX_CHARACTERS = 512,
    MAX_FEATURES = 12 * MAX_CHARACTERS, /* A word of one character gives the most: 3 pieces, itself and 8 pairs. */
};

/* A key's two lowest bits tell its group, so it is never 0. Each group is scaled to a length of its own. */
enum { WORDS = 1, PAIRS, PIECES, GROUPS };
#define GROUP_OF(key) ((key) & 3)
#define SLOT_OF(key, mask) ((key) >> 2 & (mask))

/* Lower case, with full-width forms and curly quotes as their ASCII. One character stays one character. */
uint32_t fold(uint32_t character);

/* Writes the distinct keys of at most MAX_CHARACTERS characters, and returns their number. */
size_t features(const uint32_t *text, size_t length, uint32_t keys[MAX_FEATURES]);

/* Turns the features' rarities into their values. */
void scale(const uint32_t *keys, float *values, size_t count);

#endif
