/* The layout of a table file, and the look-ups that its writer and its readers share.
 *
 * A file is one `Table`, mapped as it lies on disk. A token's id is its rank, so a lower id is an earlier merge.
 * The writer proves what the counter relies on: ids 0 to 255 are the single bytes, and byte pair encoding builds
 * every other token from two tokens of lower rank.
 */
#ifndef TOKENS_TABLE_H
#define TOKENS_TABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The token counter needs a little-endian processor."
#endif

#define INLINE static inline __attribute__((always_inline))

/* Change the number with the layout, so that a table from another build is refused. */
#define TABLE_MAGIC "hgwtok01"

typedef enum { CL100K, O200K } Pattern;

/* What the patterns ask about a character. A mark is UPPER, LOWER and OTHER; a letter without case, UPPER and LOWER. */
enum {
    UPPER = 1,
    LOWER = 2,
    LETTER = 4,
    NUMBER = 8,
    SPACE = 16,
    NEWLINE = 32,
    OTHER = 64, /* neither letter, number nor white space */
};

enum {
    CODE_POINTS = 0x110000,
    CLASS_PAGES = 192,
    ID_BITS = 18,
    NO_TOKEN = (1 << ID_BITS) - 1,
    MERGE_FILTER_BITS = 15,
    JOINT_BITS = 19,
    NO_LABEL = 256,
};

typedef struct {
    uint64_t length : 8;
    uint64_t shorter : ID_BITS; /* the longest token that is a proper prefix of this one */
    uint64_t left : ID_BITS, right : ID_BITS;
} Token;

/* A cell of a double-array trie. The child for a byte lies at `base + byte` and has that byte as its label. No two
 * nodes share a base, except that leaves have 0, where no child lies. */
typedef struct {
    uint32_t label : 9, base : 23;
    uint32_t token;
} Node;

typedef struct {
    char magic[8];
    uint32_t size, pattern;
    uint32_t root_base, merge_slots;
    uint32_t merges_at, nodes_at; /* offsets in the file */
    uint8_t class_page[CODE_POINTS / 256];
    uint8_t classes[CLASS_PAGES][256]; /* page 0 is U+0000 to U+00FF */
    uint64_t joints[(1 << JOINT_BITS) / 64];
    uint64_t partial_joints[(1 << 16) / 64];
    uint64_t merge_filter[1 << MERGE_FILTER_BITS];
    Token tokens[];
    /* Then uint32_t merges[merge_slots], and the nodes. */
} Table;

INLINE uint64_t load64(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

INLINE bool bit_at(const uint64_t *bits, size_t index) { return bits[index / 64] >> index % 64 & 1; }

INLINE unsigned class_of(const Table *table, uint32_t code) {
    return table->classes[table->class_page[code >> 8]][code & 255];
}

INLINE const Node *table_nodes(const Table *table) { return (const Node *)((const char *)table + table->nodes_at); }

INLINE const uint32_t *table_merges(const Table *table) {
    return (const uint32_t *)((const char *)table + table->merges_at);
}

/* Merges: an open hash table of token ids, keyed by the token's two parts, with 0 for a free slot. Most pairs are no
 * merge, and a Bloom filter small enough to stay in the processor's cache answers for those. */

INLINE uint64_t pair_hash(uint32_t left, uint32_t right) {
    return ((uint64_t)left << ID_BITS | right) * 0x9E3779B97F4A7C15u;
}

INLINE size_t filter_word(uint64_t hash) { return hash >> (64 - MERGE_FILTER_BITS); }

INLINE uint64_t filter_bits(uint64_t hash) { return 1ull << (hash >> 43 & 63) | 1ull << (hash >> 37 & 63); }

INLINE size_t first_slot(const Table *table, uint64_t hash) { return (hash >> 32) * table->merge_slots >> 32; }

/* Whether the two tokens are the parts of a token of lower rank than `limit`. A chain of slots is in order of rank. */
INLINE bool merges_before(const Table *table, uint32_t left, uint32_t right, uint32_t limit) {
    uint64_t hash = pair_hash(left, right), bits = filter_bits(hash);
    if ((table->merge_filter[filter_word(hash)] & bits) != bits) return false;
    const uint32_t *slot = table_merges(table) + first_slot(table, hash);
    for (; *slot && *slot < limit; slot++)
        if (table->tokens[*slot].left == left && table->tokens[*slot].right == right) return true;
    return false;
}

/* Whether encoding the two tokens' bytes together gives these two tokens. It undoes their merges, latest first, and
 * asks each time whether the parts that meet in the middle would have merged sooner. Of equal ranks the left is first. */
INLINE bool stay_apart(const Table *table, uint32_t left, uint32_t right) {
    uint32_t limit = NO_TOKEN;
    while (!merges_before(table, left, right, limit)) {
        if ((left | right) < 256) return true;
        uint32_t inner_left = table->tokens[left].right, inner_right = table->tokens[right].left;
        bool left_is_later = left > right;
        limit = left_is_later ? left : right + 1;
        left = left_is_later ? inner_left : left;
        right = left_is_later ? right : inner_right;
    }
    return false;
}

/* Joints: the places between two three-byte characters where some merge joins its parts. `pair` holds their six
 * bytes. A merge of whole characters, or nearly, is in `joints`; the rest are known by the three bytes in the middle. */

INLINE size_t joint_index(uint64_t pair) { return (pair << 16) * 0x9E3779B97F4A7C15u >> (64 - JOINT_BITS); }

INLINE size_t partial_joint_index(uint64_t pair) {
    return (pair >> 16 & 0x3F) | (pair >> 18 & 0x3C0) | (pair >> 22 & 0xFC00);
}

INLINE bool may_join(const Table *table, uint64_t pair) {
    return bit_at(table->joints, joint_index(pair)) | bit_at(table->partial_joints, partial_joint_index(pair));
}

#endif
