/* Every function of libtopomap, in a rank whose environment and plan are the input. */
#include "libtopomap/topomap.h"
#include "planned_rank.h"

static volatile size_t sink;

static void use_nics(const struct topomap *map) {
    enum { BUFFER_BYTES = 100 };
    int nics = topomap_card_count(map);
    for (int nic = 0; nic < nics; nic++) {
        sink += strlen(topomap_card_name(map, nic)) + strlen(topomap_card_interface(map, nic));
        sink += topomap_card_weight(map, nic) > 0;
        topomap_bind_near_card(map, nic);
        topomap_free(topomap_alloc_near_card(map, nic, BUFFER_BYTES), BUFFER_BYTES);
    }
    assert(!topomap_card_name(map, nics) && !topomap_card_name(map, -1));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    become_planned_rank(data, size);
    struct topomap *map = topomap_open();
    if (!map)
        return 0;
    assert(0 <= topomap_rank(map) && topomap_rank(map) < topomap_size(map));
    assert(0 <= topomap_node_leader(map) && topomap_node_leader(map) < topomap_size(map));
    assert(0 <= topomap_site_leader(map) && topomap_site_leader(map) < topomap_size(map));
    int two[2];
    sink += topomap_cpus(map, two, 2) + topomap_progress_cpus(map, two, 2) + topomap_memory_nodes(map, NULL, 0);
    for (int level = 0; topomap_level_name(map, level); level++)
        assert(topomap_color(map, topomap_level_name(map, level)) >= 0);
    use_nics(map);
    topomap_close(map);
    return 0;
}
