/* Gives a target each file on the command line, so that the tests need no libFuzzer. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "target.h"

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        /* The last name printed is the input that failed. */
        puts(argv[i]);
        fflush(stdout);
        struct stat status;
        FILE *file = fopen(argv[i], "rb");
        assert(file && fstat(fileno(file), &status) == 0);
        uint8_t *data = malloc(status.st_size);
        size_t size = fread(data, 1, status.st_size, file);
        fclose(file);
        LLVMFuzzerTestOneInput(data, size);
        free(data);
    }
    return 0;
}
