/* Lets a command that a rank runs, such as a script that reads the launcher's rank, find out that a rank runs it.
 * Wrappers and the launcher have the same preload and variables, and may read what they like. */
#pragma once

#include <stdbool.h>

void descendants_mark_rank(void);

bool descends_from_rank(void);
