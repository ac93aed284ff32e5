/* Prints what the kernel gives a rank: "pages RANK CPUS NODES AWAY NICS".
 *
 * NODES holds the pages that it touches where it was started, and AWAY those that it touches after moving to the CPU
 * in its argument. All three are hexadecimal masks. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGES 256

static unsigned nodes_of_new_pages(void) {
    size_t size = sysconf(_SC_PAGESIZE);
    char *memory = mmap(NULL, PAGES * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned nodes = 0;
    for (char *page = memory; page < memory + PAGES * size; page += size) {
        int node;
        *page = 1;
        if (syscall(SYS_move_pages, 0, 1UL, &page, NULL, &node, 0) != 0 || node < 0)
            exit(1);
        nodes |= 1U << node;
    }
    return nodes;
}

int main(int argc, char **argv) {
    unsigned long cpus = 0, other = 1UL << atoi(argv[argc - 1]);
    if (sched_getaffinity(0, sizeof cpus, (cpu_set_t *)&cpus) != 0)
        return 1;
    unsigned nodes = nodes_of_new_pages();
    if (sched_setaffinity(0, sizeof other, (cpu_set_t *)&other) != 0)
        return 1;
    const char *rank = getenv("PMI_RANK") ? getenv("PMI_RANK") : getenv("OMPI_COMM_WORLD_RANK");
    printf("pages %s %lx %x %x %s\n", rank, cpus, nodes, nodes_of_new_pages(), getenv("TOPOMAP_NICS"));
    return 0;
}
