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

/* 2^64 divided by the golden ratio: the top bits of a product with it are a good hash. */
#define GOLDEN 0x9E3779B97F4A7C15u

/* Change the number with the layout, so that a table from another build is refused. */
#define TABLE_MAGIC "hgwtok02"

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
    BUCKET_BITS = 15,
    JOINT_BITS = 19,
    NO_LABEL = 256,
    SHORT_PIECE = 15,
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
    uint32_t merges_at, nodes_at, seeds_at; /* offsets in the file */
    uint8_t class_page[CODE_POINTS / 256];
    uint8_t classes[CLASS_PAGES][256]; /* page 0 is U+0000 to U+00FF */
    uint64_t joints[(1 << JOINT_BITS) / 64];
    uint64_t partial_joints[(1 << 16) / 64];
    uint32_t byte_tokens[256], byte_merges[256][256];
    uint64_t buckets[1 << BUCKET_BITS];
    Token tokens[];
    /* Then the merges, the nodes and the seeds: tokens that a new cache starts with, rarest first, each after a byte
     * with its length. Sixteen zeros end the file. */
} Table;

INLINE uint64_t load64(const uint8_t *at) {
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

INLINE unsigned lowest_bit(uint64_t bits) { return (unsigned)__builtin_ctzll(bits); }

INLINE unsigned highest_bit(uint64_t bits) { return 63 - (unsigned)__builtin_clzll(bits); }

INLINE bool bit_at(const uint64_t *bits, size_t index) { return bits[index / 64] >> index % 64 & 1; }

INLINE unsigned class_of(const Table *table, uint32_t code) {
    return table->classes[table->class_page[code >> 8]][code & 255];
}

INLINE const Node *table_nodes(const Table *table) { return (const Node *)((const char *)table + table->nodes_at); }

INLINE const uint64_t *table_merges(const Table *table) {
    return (const uint64_t *)((const char *)table + table->merges_at);
}

/* Merges: a perfect hash table from a pair of tokens to the token that they form. A slot holds the pair above the
 * token. A pair's bucket holds, in its top 16 bits, a salt that gives each of its pairs a slot of its own. Most pairs
 * form no token, and the bucket's other bits are a Bloom filter that sends those to slot 0, which is empty. */

#define EMPTY_SLOT (~0ull)

INLINE uint64_t pair_of(uint32_t left, uint32_t right) { return (uint64_t)left << ID_BITS | right; }

INLINE const uint64_t *merge_bucket(const Table *table, uint64_t pair) {
    return &table->buckets[pair * GOLDEN >> (64 - BUCKET_BITS)];
}

INLINE uint64_t filter_bits(uint64_t pair) {
    uint64_t hash = pair * GOLDEN;
    return 1ull << (hash >> 44 & 31) | 1ull << 16 << (hash >> 39 & 31);
}

INLINE size_t salted_slot(const Table *table, uint64_t pair, uint64_t salt) {
    return 1 + (((pair * GOLDEN ^ salt << 16) * 0xC2B2AE3D27D4EB4Fu >> 32) * table->merge_slots >> 32);
}

INLINE const uint64_t *merge_slot(const Table *table, uint64_t pair) {
    uint64_t bucket = *merge_bucket(table, pair);
    return table_merges(table) + (salted_slot(table, pair, bucket >> 48) & -(size_t)!(filter_bits(pair) & ~bucket));
}

INLINE uint32_t merged_token(uint64_t slot, uint64_t pair) {
    return ((uint32_t)slot | -(uint32_t)(slot >> ID_BITS != pair)) & NO_TOKEN;
}

/* The token that the pair forms, or NO_TOKEN. */
typedef uint32_t (*Merger)(const Table *table, uint64_t pair);

static inline uint32_t merge(const Table *table, uint64_t pair) {
    return filter_bits(pair) & ~*merge_bucket(table, pair) ? NO_TOKEN : merged_token(*merge_slot(table, pair), pair);
}

/* Whether encoding the two tokens' bytes together gives these two tokens. It undoes their merges, latest first, and
 * asks each time whether the parts that meet in the middle would have merged sooner. Of two equal ranks, the one on
 * the left merges first. */
INLINE bool stay_apart(const Table *table, Merger merger, uint32_t left, uint32_t right) {
    uint32_t limit = NO_TOKEN;
    while (merger(table, pair_of(left, right)) >= limit) {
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
 * bytes. A merge of whole characters, or nearly, is in `joints`; the rest are known by the middle three bytes. */

INLINE size_t joint_index(uint64_t pair) { return (pair << 16) * GOLDEN >> (64 - JOINT_BITS); }

INLINE size_t partial_joint_index(uint64_t pair) {
    return (pair >> 16 & 0x3F) | (pair >> 18 & 0x3C0) | (pair >> 22 & 0xFC00);
}

INLINE bool may_join(const Table *table, uint64_t pair) {
    return bit_at(table->joints, joint_index(pair)) | bit_at(table->partial_joints, partial_joint_index(pair));
}

#endif
