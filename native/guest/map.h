/* A hash table with keys of two words. A zeroed one is empty. Entries are never removed, only set back to zero: MPI
 * reuses handles, so a table of them stays as small as the most that were alive at once. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map_entry {
    uint64_t key[2];
    union {
        void *pointer;
        int64_t number;
    };
    bool used;
};

struct map {
    struct map_entry *entries;
    size_t capacity, used;
};

/* The entry's pointer, or NULL if there is none. */
void *map_get(const struct map *map, uint64_t first, uint64_t second);

/* The entry, zeroed if it is new, or NULL if memory ran out. It is valid until the next call. */
struct map_entry *map_entry(struct map *map, uint64_t first, uint64_t second);

/* Empties the table, after calling `release`, unless that is NULL, on each pointer that is set. */
void map_clear(struct map *map, void (*release)(void *));

/* Folds a word into a running digest. This is SplitMix64's finaliser. */
static inline uint64_t digest_word(uint64_t digest, uint64_t word) {
    uint64_t mixed = digest + word + 0x9e3779b97f4a7c15U;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebU;
    return mixed ^ (mixed >> 31);
}

uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t count);
