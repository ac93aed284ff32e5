/* view [PLAN RANK] prints what libtopomap says of a rank. Without arguments it also binds and allocates next to the
 * first NIC, and prints what the kernel made of that. */
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <topomap.h>
#include <unistd.h>

enum { CAPACITY = 256, BUFFER_BYTES = 1 << 16, NODE_OF_ADDRESS = 3 };

static void print_list(const char *name, const int *values, int count) {
    printf(" %s=", name);
    for (int i = 0; i < count; i++)
        printf("%s%d", i ? "," : "", values[i]);
}

static void use_nic(const struct topomap *map) {
    int values[CAPACITY], count = 0, node = -1;
    char *buffer = (char *)topomap_alloc_near_card(map, 0, BUFFER_BYTES);
    if (!buffer || topomap_bind_near_card(map, 0) != 0) {
        printf(" errno=%d", errno);
        return;
    }
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    for (int cpu = 0; cpu < CAPACITY; cpu++)
        if (CPU_ISSET(cpu, &cpus))
            values[count++] = cpu;
    print_list("bound", values, count);
    buffer[0] = 1; /* Until it is written, a page is the kernel's one page of zeros. */
    syscall(SYS_get_mempolicy, &node, NULL, 0, buffer, NODE_OF_ADDRESS);
    printf(" buffer=%d", node);
    topomap_free(buffer, BUFFER_BYTES);
}

int main(int argc, char **argv) {
    struct topomap *map = argc > 2 ? topomap_open_rank(argv[1], atoi(argv[2])) : topomap_open();
    if (!map) {
        printf("errno=%d\n", errno);
        return 1;
    }
    int values[CAPACITY];
    printf("rank=%d size=%d", topomap_rank(map), topomap_size(map));
    print_list("cpus", values, topomap_cpus(map, values, CAPACITY));
    print_list("progress", values, topomap_progress_cpus(map, values, CAPACITY));
    print_list("memory", values, topomap_memory_nodes(map, values, CAPACITY));
    printf(" cpu_count=%d", topomap_cpus(map, NULL, 0));
    printf(" node_leader=%d site_leader=%d", topomap_node_leader(map), topomap_site_leader(map));
    for (int level = 0; topomap_level_name(map, level); level++)
        printf(" %s=%d", topomap_level_name(map, level), topomap_color(map, topomap_level_name(map, level)));
    printf(" no_level=%d nics=", topomap_color(map, "no such level"));
    for (int nic = 0; nic < topomap_card_count(map); nic++)
        printf("%s:%s:%g", topomap_card_name(map, nic), topomap_card_interface(map, nic),
               topomap_card_weight(map, nic));
    if (argc == 1)
        use_nic(map);
    puts("");
    topomap_close(map);
    return 0;
}
