/* The text of a description while it grows, and the small files of /proc and /sys that it is made from. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "mpi/renumber/describe.h"

/* A zeroed one is empty. Once memory has run out, it stays `failed`. */
struct text {
    char *bytes;
    size_t size, capacity;
    bool failed;
};

void text_add(struct text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds a line of a key and a value, unless the value is NULL or empty. Control characters become question marks. */
void text_add_line(struct text *text, const char *key, const char *value);

struct description text_finish(struct text *text);

/* A whole file, with a zero byte after its `size`. It is `failed` if it cannot be read. The caller frees `bytes`. */
struct text text_of_file(const char *path);

enum { VALUE_SIZE = 4096 };

/* The first line of the file whose path is given as for printf. Returns `value`, which is empty on any failure. */
char *first_line(char value[VALUE_SIZE], const char *format, ...) __attribute__((format(printf, 2, 3)));
