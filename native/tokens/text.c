#include "text.h"

INLINE uint32_t unit_at(const void *units, unsigned width, size_t index) {
    if (width == 1) return ((const uint8_t *)units)[index];
    return width == 2 ? ((const uint16_t *)units)[index] : ((const uint32_t *)units)[index];
}

INLINE bool is_surrogate(uint32_t unit) { return unit >> 11 == 0xD800 >> 11; }

/* The character at `*index`, which moves past it. */
INLINE uint32_t take_char(const void *units, unsigned width, size_t length, size_t *index) {
    uint32_t unit = unit_at(units, width, (*index)++);
    if (!is_surrogate(unit)) return unit;
    if (unit >= 0xDC00 || *index == length || unit_at(units, width, *index) >> 10 != 0xDC00 >> 10) return 0xFFFD;
    return 0x10000 + ((unit & 0x3FF) << 10 | (unit_at(units, width, (*index)++) & 0x3FF));
}

/* Both patterns end a piece after the last letter of a word and the last digit of a number, whatever comes later. */
static bool is_seam(const Table *table, uint32_t before, uint32_t after) {
    if (is_surrogate(after) || after == '\'') return false;
    unsigned left = class_of(table, before), right = class_of(table, after);
    return (left & LETTER && !(right & (UPPER | LOWER))) || (left & NUMBER && !(right & NUMBER));
}

static size_t chunk_length(const Table *table, Text text) {
    enum { PROBE = CHUNK / 32, STRIDE = CHUNK / 4 };
    for (size_t probe = CHUNK; probe + PROBE < text.length; probe += STRIDE)
        for (size_t i = probe; i < probe + PROBE; i++)
            if (is_seam(table, unit_at(text.units, text.width, i - 1), unit_at(text.units, text.width, i))) return i;
    return text.length;
}

Text text_take_chunk(const Table *table, Text *rest) {
    Text chunk = *rest;
    chunk.length = chunk_length(table, chunk);
    rest->units = (const char *)rest->units + chunk.length * chunk.width;
    rest->length -= chunk.length;
    return chunk;
}

INLINE uint8_t *put_char(uint8_t *out, uint32_t code) {
    uint32_t bytes, size;
    if (code < 0x80) bytes = code, size = 1;
    else if (code < 0x800) bytes = 0x80C0 | code >> 6 | (code & 0x3F) << 8, size = 2;
    else if (code < 0x10000) bytes = 0x8080E0 | code >> 12 | (code & 0xFC0) << 2 | (code & 0x3F) << 16, size = 3;
    else bytes = 0x808080F0 | code >> 18 | (code & 0x3F000) >> 4 | (code & 0xFC0) << 10 | (code & 0x3F) << 24, size = 4;
    memcpy(out, &bytes, 4);
    return out + size;
}

/* The compiler turns the loops over a block of ASCII into vector code. */
INLINE size_t transcode(const void *restrict units, unsigned width, size_t length, uint8_t *restrict start) {
    enum { BLOCK = 16 };
    const uint64_t beyond_ascii =
        width == 1 ? 0x8080808080808080 : width == 2 ? 0xFF80FF80FF80FF80 : 0xFFFFFF80FFFFFF80;
    uint8_t *out = start;
    size_t index = 0;
    while (index + BLOCK <= length) {
        uint64_t all = 0;
        for (size_t i = 0; i < BLOCK * width; i += 8) all |= load64((const uint8_t *)units + index * width + i);
        if (all & beyond_ascii) {
            for (size_t stop = index + BLOCK; index < stop;)
                out = put_char(out, take_char(units, width, length, &index));
        } else {
            uint8_t block[BLOCK];
            for (size_t i = 0; i < BLOCK; i++) block[i] = (uint8_t)unit_at(units, width, index + i);
            memcpy(out, block, BLOCK);
            out += BLOCK, index += BLOCK;
        }
    }
    while (index < length) out = put_char(out, take_char(units, width, length, &index));
    return (size_t)(out - start);
}

size_t text_to_utf8(Text text, uint8_t *out) {
    if (text.ascii) {
        memcpy(out, text.units, text.length);
        return text.length;
    }
    if (text.width == 1) return transcode(text.units, 1, text.length, out);
    return text.width == 2 ? transcode(text.units, 2, text.length, out) : transcode(text.units, 4, text.length, out);
}

size_t text_units_in(Text text, size_t bytes) {
    if (text.ascii) return bytes;
    size_t units = 0;
    for (size_t next = 0; next < text.length; units = next) {
        uint32_t code = take_char(text.units, text.width, text.length, &next);
        size_t size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        if (size > bytes) break;
        bytes -= size;
    }
    return units;
}
