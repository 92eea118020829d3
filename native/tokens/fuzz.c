/* A libFuzzer target: fuzz.sh builds and runs it.
 *
 * Both scanners, with their chunks, windows, joints, caches and two ways to merge, must agree with a reference that
 * has none of these: the pattern a piece at a time, and byte pair encoding as tiktoken defines it. A cut must keep
 * its limit.
 */
#include <stdio.h>
#include <stdlib.h>

#include "counter.h"
#include "pattern.h"

enum { MAX_UNITS = 1024 };

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

static struct {
    Workspace *workspace;
    Pieces pieces;
} encodings[2];

static uint32_t rank_of(const Table *table, const uint8_t *at, const uint8_t *end) {
    Node node = {.base = table->root_base};
    for (; at < end; at++)
        if ((node = table_nodes(table)[node.base + *at]).label != *at) return NO_TOKEN;
    return node.token;
}

static size_t plain_bpe(const Table *table, const uint8_t *piece, size_t count) {
    static const uint8_t *edges[4 * MAX_UNITS + 1];
    static uint32_t ranks[4 * MAX_UNITS];
    for (size_t i = 0; i <= count; i++) edges[i] = piece + i;
    for (size_t i = 0; i + 1 < count; i++) ranks[i] = rank_of(table, edges[i], edges[i + 2]);
    while (count > 1) {
        size_t best = 0;
        for (size_t i = 1; i + 1 < count; i++)
            if (ranks[i] < ranks[best]) best = i;
        if (ranks[best] == NO_TOKEN) break;
        count--;
        memmove(edges + best + 1, edges + best + 2, (count - best) * sizeof *edges);
        memmove(ranks + best, ranks + best + 1, (count - best) * sizeof *ranks);
        for (size_t i = best ? best - 1 : 0; i <= best && i + 1 < count; i++)
            ranks[i] = rank_of(table, edges[i], edges[i + 2]);
    }
    return count;
}

/* The reference count. The scanners run here too, where the address sanitizer sees a read past the padding. */
static size_t checked_count(Pieces *pieces, Text text) {
    static uint8_t staged[4 * MAX_UNITS + PADDING];
    size_t length = text_to_utf8(text, staged), count = 0;
    CHECK(length <= text_utf8_bound(text));
    uint8_t *bytes = memcpy(malloc(length + PADDING), staged, length);
    memset(bytes + length, END_BYTE, PADDING);
    for (const uint8_t *at = bytes, *next; at < bytes + length; at = next) {
        next = piece_end(pieces->table, pieces->table->pattern, at);
        count += plain_bpe(pieces->table, at, (size_t)(next - at));
    }
    CHECK(scan_portable(pieces, bytes, length) == count);
    CHECK(best_scanner()(pieces, bytes, length) == count);
    free(bytes);
    return count;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    const char *paths[] = {"cl100k_base.table", "o200k_base.table"};
    for (size_t i = 0; i < 2; i++) {
        const Table *table = table_open(paths[i]);
        CHECK(table && (encodings[i].workspace = workspace_new(table, best_scanner())));
        pieces_init(&encodings[i].pieces, table);
    }
    return 0;
}

/* The first byte chooses the encoding and the width of a unit, and the second the limit of the cut. Of the rest, a
 * byte below 0x80 is a unit; another begins a unit of two or three bytes, so that a small change keeps the others. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2 || size > MAX_UNITS) return 0;
    static uint8_t staged[4 * MAX_UNITS];
    Text text = {.width = 1u << data[0] / 2 % 3, .ascii = data[0] / 2 % 3 == 0};
    for (size_t i = 2; i < size; text.length++) {
        uint32_t unit = data[i++];
        if (unit >= 0x80 && text.width > 1 && i + 1 < size) {
            uint32_t plane = text.width == 4 ? unit % 17 : 0;
            unit = unit < 0xC0 ? (unit & 0x3F) << 8 | data[i] : plane << 16 | (uint32_t)data[i] << 8 | data[i + 1];
            i += data[i - 1] < 0xC0 ? 1 : 2;
        }
        text.ascii &= unit < 0x80;
        memcpy(staged + text.length * text.width, &unit, text.width);
    }
    void *units = malloc(text.length * text.width); /* of the exact size, for the address sanitizer */
    text.units = memcpy(units, staged, text.length * text.width);

    Workspace *workspace = encodings[data[0] % 2].workspace;
    Pieces *pieces = &encodings[data[0] % 2].pieces;
    size_t limit = data[1], count = checked_count(pieces, text);
    CHECK(count_tokens(workspace, text) == count);
    Text prefix = text;
    prefix.length = cut_tokens(workspace, text, limit);
    CHECK(count <= limit ? prefix.length == text.length : checked_count(pieces, prefix) <= limit);
    free(units);
    return 0;
}
