/* Counting and cutting whole texts. Nothing here knows Python.
 *
 * A table is read-only and shared. A workspace holds all that changes, and serves one thread at a time.
 */
#ifndef TOKENS_COUNTER_H
#define TOKENS_COUNTER_H

#include "scan.h"
#include "text.h"

#define OUT_OF_MEMORY SIZE_MAX

typedef struct Workspace Workspace;

/* NULL on failure, with errno set; to 0 if the file is not a table of this build. */
const Table *table_open(const char *path);
void table_close(const Table *table);

/* NULL if memory is short. */
Workspace *workspace_new(const Table *table, Scanner scanner);
void workspace_free(Workspace *workspace);

/* The text's tokens, or OUT_OF_MEMORY. */
size_t count_tokens(Workspace *workspace, Text text);

/* The units in the text's first `limit` tokens, or OUT_OF_MEMORY. That prefix is shortened to whole characters, and
 * further if on its own it has more than `limit` tokens. */
size_t cut_tokens(Workspace *workspace, Text text, size_t limit);

#endif
