#include "exec/inherited.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Open MPI's files leave this out. */
#define OPEN_MPI_PREFIX "OMPI_MCA_"
#define NAME_SIZE 256

static bool counts(const char *setting, const char *value) {
    const char *harmless = strchr(setting, '=');
    return value && value[0] && (!harmless || strcmp(harmless + 1, value) != 0);
}

static const char *variable_named(const char *name, size_t length) {
    char copy[NAME_SIZE];
    (void)snprintf(copy, sizeof copy, "%.*s", (int)length, name);
    return getenv(copy);
}

static char *trimmed(char *text) {
    while (isspace((unsigned char)*text))
        text++;
    for (size_t length = strlen(text); length && isspace((unsigned char)text[length - 1]); length--)
        text[length - 1] = '\0';
    return text;
}

static bool line_sets(char *line, struct plan_texts settings) {
    char *value = line;
    const char *name = trimmed(strsep(&value, "="));
    for (uint32_t i = 0; value && i < settings.count; i++) {
        const char *setting = plan_text(settings, i);
        if (strncmp(setting, OPEN_MPI_PREFIX, strlen(OPEN_MPI_PREFIX)) == 0)
            setting += strlen(OPEN_MPI_PREFIX);
        size_t length = strcspn(setting, "=");
        if (strlen(name) == length && strncmp(name, setting, length) == 0 && counts(setting, trimmed(value)))
            return true;
    }
    return false;
}

static bool file_sets(const char *path, struct plan_texts settings) {
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    char *line = NULL;
    size_t size = 0;
    bool found = false;
    while (!found && getline(&line, &size, file) >= 0)
        found = line_sets(line, settings);
    free(line);
    (void)fclose(file);
    return found;
}

static bool files_set(const char *pattern, struct plan_texts settings) {
    if (pattern[0] != '$')
        return file_sets(pattern, settings);
    const char *rest = pattern + strcspn(pattern, "/");
    const char *list = variable_named(pattern + 1, rest - pattern - 1);
    char *entries = list ? strdup(list) : NULL;
    bool found = false;
    for (char *left = entries; left && !found;) {
        const char *entry = strsep(&left, ":,");
        char path[PATH_MAX];
        found = entry[0] && snprintf(path, sizeof path, "%s%s", entry, rest) < PATH_MAX && file_sets(path, settings);
    }
    free(entries);
    return found;
}

bool inherits_any(struct plan_texts settings, struct plan_texts files) {
    for (uint32_t i = 0; i < settings.count; i++) {
        const char *setting = plan_text(settings, i);
        if (counts(setting, variable_named(setting, strcspn(setting, "="))))
            return true;
    }
    for (uint32_t i = 0; i < files.count; i++)
        if (files_set(plan_text(files, i), settings))
            return true;
    return false;
}
