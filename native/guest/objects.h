/* The symbols and references of a loaded program or library, read from its image in memory.
 *
 * Nothing here calls dlopen or dlsym or allocates, so it may run while the loader is between two constructors. Use an
 * object only inside dl_iterate_phdr, which keeps it loaded. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stdint.h>

enum { RELOCATION_TABLES = 2 };

struct object {
    const struct dl_phdr_info *image;
    Elf64_Sym *symbols;
    const char *names;
    const Elf64_Dyn *dynamic;
    const uint32_t *gnu_hash, *sysv_hash;
    const Elf64_Rela *relocations[RELOCATION_TABLES];
    size_t relocation_bytes[RELOCATION_TABLES];
    const Elf64_Phdr *unlocked; /* the read-only segment that object_store has made writable, or NULL */
};

struct object object_of(const struct dl_phdr_info *image);

bool object_holds(const struct object *object, const void *address);

/* NULL unless the object defines `name`. */
Elf64_Sym *object_symbol(const struct object *object, const char *name);

/* Calls `visit` with each symbol that the object defines for others. */
void object_definitions(struct object *object, void (*visit)(struct object *, Elf64_Sym *));

/* Whether the object was linked to a library of this file name. */
bool object_needs(const struct object *object, const char *soname);

/* Calls `visit` with each word in which the loader puts the address of a symbol. */
void object_references(struct object *object, void (*visit)(struct object *, const Elf64_Sym *, uintptr_t *word));

/* Changes a word of the object, even a read-only one. Returns false if the system forbids that.
 * After the last change, object_lock makes the memory read-only again. */
bool object_store(struct object *object, uintptr_t *word, uintptr_t value);
void object_lock(struct object *object);
