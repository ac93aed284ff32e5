#include "exec/problem.h"

#include <stdarg.h>
#include <stdio.h>

bool fail(struct problem *problem, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(problem->text, sizeof problem->text, format, arguments);
    va_end(arguments);
    return false;
}
