/* What the wrapper and the guard know about launchers.
 *
 * A launcher needs no row to be used: `topomap-exec --launcher` also takes the names of its two variables. With a row,
 * the wrapper finds it unasked, and the guard stops a rank that starts it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct launcher {
    const char *name; /* for --launcher; NULL, with both variables, if only the guard knows it */
    const char *rank_variable;
    const char *size_variable;
    const char *programs;   /* the file names that start a job, with a space between them */
    const char *subcommand; /* NULL unless only this first argument does so */
    bool counts_on_host;    /* the rank variable is the position on the host */
};

/* Launchers nest, and the outer one's variables are inherited, so inner ones come first. */
extern const struct launcher launchers[];
extern const size_t launcher_count;

/* NULL if no launcher has a program of this file name. */
const struct launcher *launcher_of_program(const char *program);

enum { LAUNCHER_NAMES_SIZE = 256 };

/* Lists the names as "a, b or c", and returns `text`. */
const char *launcher_names(char text[LAUNCHER_NAMES_SIZE]);
