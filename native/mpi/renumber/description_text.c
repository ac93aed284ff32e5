#include "mpi/renumber/description_text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool make_room(struct text *text, size_t more) {
    if (!text->failed && text->size + more >= text->capacity) {
        size_t capacity = 2 * (text->size + more) + 1;
        char *bytes = realloc(text->bytes, capacity);
        if (bytes) {
            text->bytes = bytes;
            text->capacity = capacity;
        }
        text->failed = !bytes;
    }
    return !text->failed;
}

void text_add(struct text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !make_room(text, length))
        return;
    va_start(arguments, format);
    (void)vsnprintf(text->bytes + text->size, length + 1, format, arguments);
    va_end(arguments);
    text->size += length;
}

void text_add_line(struct text *text, const char *key, const char *value) {
    if (!value || !value[0])
        return;
    size_t start = text->size;
    text_add(text, "%s %s\n", key, value);
    for (size_t i = start; i + 1 < text->size; i++)
        if ((unsigned char)text->bytes[i] < ' ')
            text->bytes[i] = '?';
}

struct description text_finish(struct text *text) {
    if (!text->failed)
        return (struct description){text->bytes, text->size};
    free(text->bytes);
    return (struct description){0};
}

static ssize_t read_some(int file, char *bytes, size_t size) {
    ssize_t count = read(file, bytes, size);
    while (count < 0 && errno == EINTR)
        count = read(file, bytes, size);
    return count;
}

struct text text_of_file(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    struct text text = {.failed = file < 0};
    for (ssize_t count = 1; count > 0 && make_room(&text, VALUE_SIZE);) {
        count = read_some(file, text.bytes + text.size, text.capacity - text.size - 1);
        text.failed = count < 0;
        text.size += count > 0 ? count : 0;
        text.bytes[text.size] = '\0';
    }
    if (file >= 0)
        close(file);
    if (text.failed)
        text.size = 0;
    return text;
}

char *first_line(char value[VALUE_SIZE], const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = file < 0 ? 0 : read_some(file, value, VALUE_SIZE - 1);
    if (file >= 0)
        close(file);
    value[count > 0 ? count : 0] = '\0';
    value[strcspn(value, "\n")] = '\0';
    return value;
}
