/* A text is taken in chunks, so that its UTF-8 stays in the processor's cache and a cut reads only what it keeps. */
#define _DEFAULT_SOURCE
#include "counter.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pattern.h"

enum { HUGE_PAGE = 2 << 20, BUFFER = 8 * CHUNK };

struct Workspace {
    Pieces pieces;
    Scanner scanner;
    void *mapping;
    uint8_t *buffer;
};

const Table *table_open(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return NULL;
    struct stat status;
    const Table *table = MAP_FAILED;
    errno = 0;
    if (!fstat(file, &status) && (size_t)status.st_size >= sizeof(Table))
        table = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    int error = errno;
    close(file);
    if (table != MAP_FAILED) {
        if (!memcmp(table->magic, TABLE_MAGIC, sizeof table->magic) && table->size == status.st_size) return table;
        munmap((void *)table, (size_t)status.st_size);
    }
    errno = error;
    return NULL;
}

void table_close(const Table *table) { munmap((void *)table, table->size); }

/* The cache of short pieces is read all over. On one huge page it costs one page fault and one TLB entry. */
Workspace *workspace_new(const Table *table, Scanner scanner) {
    char *mapping = mmap(NULL, sizeof(Workspace) + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    Workspace *workspace = (Workspace *)(mapping + -(uintptr_t)mapping % HUGE_PAGE);
#ifdef MADV_HUGEPAGE
    madvise(workspace, sizeof workspace->pieces.short_sets, MADV_HUGEPAGE);
#endif
    workspace->pieces.table = table;
    workspace->scanner = scanner;
    workspace->mapping = mapping;
    if ((workspace->buffer = malloc(BUFFER))) return workspace;
    workspace_free(workspace);
    return NULL;
}

void workspace_free(Workspace *workspace) {
    free(workspace->buffer);
    munmap(workspace->mapping, sizeof(Workspace) + HUGE_PAGE);
}

/* The chunk's tokens. If they exceed `limit` and `reach` is given, it gets the bytes in the first `limit` of them. */
static size_t count_chunk(Workspace *workspace, Text chunk, size_t limit, size_t *reach) {
    size_t room = text_utf8_bound(chunk) + PADDING;
    uint8_t *bytes = room <= BUFFER ? workspace->buffer : malloc(room);
    if (!bytes) return OUT_OF_MEMORY;
    size_t length = text_to_utf8(chunk, bytes);
    memset(bytes + length, END_BYTE, PADDING);
    workspace->pieces.out_of_memory = false;
    size_t count = workspace->scanner(&workspace->pieces, bytes, length);
    if (reach && count > limit) *reach = scan_reach(&workspace->pieces, bytes, length, limit);
    if (bytes != workspace->buffer) free(bytes);
    return workspace->pieces.out_of_memory ? OUT_OF_MEMORY : count;
}

size_t count_tokens(Workspace *workspace, Text text) {
    size_t total = 0;
    while (text.length) {
        size_t count = count_chunk(workspace, text_take_chunk(workspace->pieces.table, &text), 0, NULL);
        if (count == OUT_OF_MEMORY) return count;
        total += count;
    }
    return total;
}

size_t cut_tokens(Workspace *workspace, Text text, size_t limit) {
    size_t kept = 0;
    while (text.length) {
        Text chunk = text_take_chunk(workspace->pieces.table, &text);
        size_t count, reach = 0;
        /* A prefix can end in other pieces than the whole has there, so it is counted again. */
        while ((count = count_chunk(workspace, chunk, limit, &reach)) > limit) {
            if (count == OUT_OF_MEMORY) return count;
            chunk.length = text_units_in(chunk, reach);
            text.length = 0;
        }
        kept += chunk.length;
        limit -= count;
    }
    return kept;
}
