#include "guest/map.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 16 };

/* The entry with this key, or the unused one where it would go. */
static struct map_entry *probe(const struct map *map, uint64_t first, uint64_t second) {
    for (size_t index = digest_word(first * 0x100000001b3U, second);; index++) {
        struct map_entry *entry = &map->entries[index & (map->capacity - 1)];
        if (!entry->used || (entry->key[0] == first && entry->key[1] == second))
            return entry;
    }
}

static bool grow(struct map *map) {
    struct map larger = {.capacity = map->capacity ? 2 * map->capacity : FIRST_CAPACITY, .used = map->used};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries)
        return false;
    for (size_t index = 0; index < map->capacity; index++) {
        const struct map_entry *entry = &map->entries[index];
        if (entry->used)
            *probe(&larger, entry->key[0], entry->key[1]) = *entry;
    }
    free(map->entries);
    *map = larger;
    return true;
}

void *map_get(const struct map *map, uint64_t first, uint64_t second) {
    return map->capacity ? probe(map, first, second)->pointer : NULL;
}

struct map_entry *map_entry(struct map *map, uint64_t first, uint64_t second) {
    if (2 * map->used >= map->capacity && !grow(map))
        return NULL;
    struct map_entry *entry = probe(map, first, second);
    if (!entry->used) {
        *entry = (struct map_entry){.key = {first, second}, .used = true};
        map->used++;
    }
    return entry;
}

void map_clear(struct map *map, void (*release)(void *)) {
    for (size_t index = 0; release && index < map->capacity; index++)
        if (map->entries[index].pointer)
            release(map->entries[index].pointer);
    free(map->entries);
    *map = (struct map){0};
}

uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t count) {
    for (size_t index = 0; index < count; index++)
        digest = digest_word(digest, ((const unsigned char *)bytes)[index]);
    return digest;
}
