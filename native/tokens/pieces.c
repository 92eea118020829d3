/* The caches hold whole keys and replace on collision, so no input can make a count wrong or a look-up long. */
#include "pieces.h"

#include <stdlib.h>

#define LOW_BYTES(n) ((1ull << 8 * (n)) - 1)
#define COUNT_SHIFT 56

/* By length. A longer piece gets the empty key, which no entry with a count has. */
static const ShortEntry KEY_MASKS[SHORT_PIECE + 2] = {
    {0, 0}, {LOW_BYTES(1), 0}, {LOW_BYTES(2), 0}, {LOW_BYTES(3), 0},
    {LOW_BYTES(4), 0}, {LOW_BYTES(5), 0}, {LOW_BYTES(6), 0}, {LOW_BYTES(7), 0},
    {~0ull, 0}, {~0ull, LOW_BYTES(1)}, {~0ull, LOW_BYTES(2)}, {~0ull, LOW_BYTES(3)},
    {~0ull, LOW_BYTES(4)}, {~0ull, LOW_BYTES(5)}, {~0ull, LOW_BYTES(6)}, {~0ull, LOW_BYTES(7)},
    {0, 0},
};

INLINE ShortEntry short_key(const uint8_t *piece, size_t length) {
    ShortEntry mask = KEY_MASKS[length <= SHORT_PIECE ? length : SHORT_PIECE + 1];
    return (ShortEntry){~load64(piece) & mask.low, ~load64(piece + 8) & mask.high};
}

INLINE ShortEntry *short_set(Pieces *pieces, ShortEntry key) {
    uint64_t hash = key.low * 0x9E3779B97F4A7C15u + key.high * 0xC2B2AE3D27D4EB4Fu;
    return pieces->short_sets[hash >> (64 - SHORT_SET_BITS)];
}

/* The entry's count if it has this key, else 0; without a branch. */
INLINE size_t count_if_same(ShortEntry entry, ShortEntry key) {
    uint64_t difference = (entry.low ^ key.low) | (entry.high ^ key.high) << 8;
    return entry.high >> COUNT_SHIFT & -(uint64_t)(difference == 0);
}

static size_t count_short(Pieces *pieces, const uint8_t *piece, size_t length) {
    ShortEntry key = short_key(piece, length), *set = short_set(pieces, key);
    size_t count = count_if_same(set[0], key);
    if (count) return count;
    count = count_if_same(set[1], key);
    if (!count) {
        uint32_t tokens[SHORT_PIECE];
        count = bpe_encode(pieces->table, &pieces->verdicts, piece, length, tokens);
    }
    set[1] = set[0];
    set[0] = (ShortEntry){key.low, key.high | (uint64_t)count << COUNT_SHIFT};
    return count;
}

static size_t count_long(Pieces *pieces, const uint8_t *piece, size_t length) {
    uint64_t hash = length;
    for (size_t i = 0; i + 8 < length; i += 8) hash = ((hash >> 32 | hash << 32) ^ load64(piece + i)) * 0x9E3779B97F4A7C15u;
    hash = ((hash >> 32 | hash << 32) ^ load64(piece + length - 8)) * 0x9E3779B97F4A7C15u;
    LongEntry *entry = &pieces->long_slots[hash >> (64 - LONG_SLOT_BITS)];
    if (entry->length == length && !memcmp(pieces->long_bytes + entry->at, piece, length)) return entry->count;

    uint32_t tokens[LONG_PIECE];
    size_t count = bpe_encode(pieces->table, &pieces->verdicts, piece, length, tokens);
    if (pieces->long_used + length > LONG_BYTES) {
        memset(pieces->long_slots, 0, sizeof pieces->long_slots);
        pieces->long_used = 0;
    }
    memcpy(pieces->long_bytes + pieces->long_used, piece, length);
    *entry = (LongEntry){(uint32_t)pieces->long_used, (uint16_t)length, (uint16_t)count};
    pieces->long_used += length;
    return count;
}

/* The piece's tokens, for the caller to free. Pages of the array that the encoding does not reach are never touched. */
static uint32_t *encode(Pieces *pieces, const uint8_t *piece, size_t length, size_t *count) {
    uint32_t *tokens = malloc(length * sizeof *tokens);
    pieces->out_of_memory |= !tokens;
    *count = tokens ? bpe_encode(pieces->table, &pieces->verdicts, piece, length, tokens) : 0;
    return tokens;
}

static size_t count_piece(Pieces *pieces, const uint8_t *piece, size_t length) {
    if (length <= SHORT_PIECE) return count_short(pieces, piece, length);
    if (length <= LONG_PIECE) return count_long(pieces, piece, length);
    size_t count;
    free(encode(pieces, piece, length, &count));
    return count;
}

size_t pieces_count(Pieces *pieces, const uint8_t *const *edges, size_t count) {
    /* The first loop has no branch that depends on the text, so its loads from memory overlap. */
    uint16_t missed[MAX_BATCH];
    size_t total = 0, misses = 0;
    for (size_t i = 0; i < count; i++) {
        ShortEntry key = short_key(edges[i], (size_t)(edges[i + 1] - edges[i]));
        size_t known = count_if_same(*short_set(pieces, key), key);
        total += known;
        missed[misses] = (uint16_t)i;
        misses += !known;
    }
    for (size_t i = 0; i < misses; i++) {
        const uint8_t *const *edge = edges + missed[i];
        total += count_piece(pieces, edge[0], (size_t)(edge[1] - edge[0]));
    }
    return total;
}

size_t pieces_reach(Pieces *pieces, const uint8_t *piece, size_t length, size_t limit) {
    size_t count, reach = 0;
    uint32_t *tokens = encode(pieces, piece, length, &count);
    for (size_t i = 0; i < limit && i < count; i++) reach += pieces->table->tokens[tokens[i]].length;
    free(tokens);
    return reach;
}
