/* Writes this process's descriptions to FOLDER/RANK.process and .host, and the kernel's own report to .status.
 * With "-" after it, it prints the memory limit and the hardware of the made-up /sys and /proc below FOLDER. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "launchers/launchers.h"
#include "mpi/renumber/describe.h"
#include "mpi/renumber/describe_hardware.h"

static const char *own_rank(void) {
    for (size_t i = 0; i < launcher_count; i++)
        if (launchers[i].name && getenv(launchers[i].rank_variable))
            return getenv(launchers[i].rank_variable);
    return "0";
}

static void save(const char *folder, const char *ending, struct description description) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s.%s", folder, own_rank(), ending);
    FILE *file = fopen(path, "w");
    if (!file || fwrite(description.bytes, 1, description.size, file) != description.size || fclose(file))
        exit(1);
    free(description.bytes);
}

int main(int argc, char **argv) {
    if (argc == 3 && argv[2][0] == '-') {
        struct text text = {0};
        describe_hardware(&text, argv[1]);
        printf("%llu\n%s", (unsigned long long)memory_limit_bytes(argv[1]), text.size ? text.bytes : "");
        free(text.bytes);
        return 0;
    }
    save(argv[1], "process", description_of_process(-1));
    save(argv[1], "host", description_of_host());
    struct text status = text_of_file("/proc/self/status");
    save(argv[1], "status", text_finish(&status));
    return 0;
}
