#include "guest/objects.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers.

/* The loader adds the object's base to the dynamic section's addresses, unless that section is read-only. The base is
 * negative for an object that was linked for a higher address, as the vDSO of some kernels is. */
static void *address_in(const struct object *object, uintptr_t address) {
    void *given = (void *)address;
    void *moved = (void *)(object->image->dlpi_addr + address);
    return object_holds(object, given) ? given : object_holds(object, moved) ? moved : NULL;
}

static void read_entry(struct object *object, const Elf64_Dyn *entry) {
    void *address = address_in(object, entry->d_un.d_ptr);
    switch (entry->d_tag) {
    case DT_SYMTAB:
        object->symbols = address;
        break;
    case DT_STRTAB:
        object->names = address;
        break;
    case DT_GNU_HASH:
        object->gnu_hash = address;
        break;
    case DT_HASH:
        object->sysv_hash = address;
        break;
    case DT_RELA:
    case DT_JMPREL:
        object->relocations[entry->d_tag == DT_JMPREL] = address;
        break;
    case DT_RELASZ:
    case DT_PLTRELSZ:
        object->relocation_bytes[entry->d_tag == DT_PLTRELSZ] = entry->d_un.d_val;
        break;
    default:
        break;
    }
}

struct object object_of(const struct dl_phdr_info *image) {
    struct object object = {.image = image};
    for (int i = 0; i < image->dlpi_phnum; i++) {
        if (image->dlpi_phdr[i].p_type != PT_DYNAMIC)
            continue;
        object.dynamic = (void *)(image->dlpi_addr + image->dlpi_phdr[i].p_vaddr);
        for (const Elf64_Dyn *entry = object.dynamic; entry->d_tag; entry++)
            read_entry(&object, entry);
    }
    return object;
}

static bool defines(const struct object *object, uint32_t index, const char *name) {
    const Elf64_Sym *symbol = &object->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && strcmp(object->names + symbol->st_name, name) == 0;
}

/* The header of a GNU hash table. */
enum { BUCKET_COUNT, FIRST_INDEX, FILTER_WORDS, HEADER_INTS = 4 };

static Elf64_Sym *find_by_gnu_hash(const struct object *object, const char *name) {
    const uint32_t *header = object->gnu_hash;
    const uint32_t *buckets = header + HEADER_INTS + 2 * (size_t)header[FILTER_WORDS];
    const uint32_t *hashes = buckets + header[BUCKET_COUNT];
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = 33 * hash + (unsigned char)*letter;
    for (uint32_t index = header[BUCKET_COUNT] ? buckets[hash % header[BUCKET_COUNT]] : 0; index; index++) {
        /* Its lowest bit marks the end of the bucket. */
        uint32_t stored = hashes[index - header[FIRST_INDEX]];
        if ((stored | 1) == (hash | 1) && defines(object, index, name))
            return &object->symbols[index];
        if (stored & 1)
            break;
    }
    return NULL;
}

static Elf64_Sym *find_by_sysv_hash(const struct object *object, const char *name) {
    uint32_t bucket_count = object->sysv_hash[0];
    const uint32_t *buckets = object->sysv_hash + 2;
    const uint32_t *next = buckets + bucket_count;
    uint32_t hash = 0;
    for (const char *letter = name; *letter; letter++) {
        hash = (hash << 4) + (unsigned char)*letter;
        hash = (hash ^ ((hash >> 24) & 0xf0)) & 0x0fffffff;
    }
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index; index = next[index])
        if (defines(object, index, name))
            return &object->symbols[index];
    return NULL;
}

Elf64_Sym *object_symbol(const struct object *object, const char *name) {
    if (!object->symbols || !object->names)
        return NULL;
    if (object->gnu_hash)
        return find_by_gnu_hash(object, name);
    return object->sysv_hash ? find_by_sysv_hash(object, name) : NULL;
}

/* Only the hash table tells how many symbols there are. */
static uint32_t symbol_count(const struct object *object) {
    const uint32_t *header = object->gnu_hash;
    if (!header)
        return object->sysv_hash ? object->sysv_hash[1] : 0;
    const uint32_t *buckets = header + HEADER_INTS + 2 * (size_t)header[FILTER_WORDS];
    const uint32_t *hashes = buckets + header[BUCKET_COUNT];
    uint32_t last = 0;
    for (uint32_t i = 0; i < header[BUCKET_COUNT]; i++)
        last = buckets[i] > last ? buckets[i] : last;
    while (last && !(hashes[last - header[FIRST_INDEX]] & 1))
        last++;
    return last + 1;
}

void object_definitions(struct object *object, void (*visit)(struct object *, Elf64_Sym *)) {
    uint32_t count = object->symbols && object->names ? symbol_count(object) : 0;
    for (uint32_t index = 1; index < count; index++)
        if (object->symbols[index].st_shndx != SHN_UNDEF)
            visit(object, &object->symbols[index]);
}

bool object_needs(const struct object *object, const char *soname) {
    for (const Elf64_Dyn *entry = object->dynamic; object->names && entry->d_tag; entry++)
        if (entry->d_tag == DT_NEEDED && strcmp(object->names + entry->d_un.d_val, soname) == 0)
            return true;
    return false;
}

void object_references(struct object *object, void (*visit)(struct object *, const Elf64_Sym *, uintptr_t *word)) {
    for (int table = 0; table < RELOCATION_TABLES; table++) {
        const Elf64_Rela *relocations = object->relocations[table];
        for (size_t i = 0; relocations && i < object->relocation_bytes[table] / sizeof *relocations; i++) {
            size_t index = ELF64_R_SYM(relocations[i].r_info);
            uintptr_t word = object->image->dlpi_addr + relocations[i].r_offset;
            if (index && word % sizeof word == 0)
                visit(object, &object->symbols[index], (uintptr_t *)word);
        }
    }
}

static const Elf64_Phdr *segment_at(const struct object *object, uint32_t type, const void *address) {
    for (int i = 0; i < object->image->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object->image->dlpi_phdr[i];
        uintptr_t offset = (uintptr_t)address - object->image->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == type && offset < segment->p_memsz)
            return segment;
    }
    return NULL;
}

bool object_holds(const struct object *object, const void *address) {
    return segment_at(object, PT_LOAD, address) != NULL;
}

/* Gives the segment the rights that the loader gave it, and `more`. Other threads may be running its code. */
static bool protect(const struct object *object, const Elf64_Phdr *segment, int more) {
    uintptr_t page_mask = ~((uintptr_t)getpagesize() - 1);
    uintptr_t start = object->image->dlpi_addr + segment->p_vaddr;
    uintptr_t end = start + segment->p_memsz;
    /* The last page of this kind of segment also holds variables, and stays writable. */
    if (segment->p_type == PT_GNU_RELRO)
        end &= page_mask;
    start &= page_mask;
    // NOLINTNEXTLINE(clang-analyzer-security.MmapWriteExec): older linkers put symbols in the segment of the code.
    return mprotect((void *)start, end - start, PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0) | more) == 0;
}

bool object_store(struct object *object, uintptr_t *word, uintptr_t value) {
    if (*word == value)
        return true;
    const Elf64_Phdr *segment = segment_at(object, PT_GNU_RELRO, word);
    segment = segment ? segment : segment_at(object, PT_LOAD, word);
    if (!segment)
        return false;
    if (segment != object->unlocked && (segment->p_type == PT_GNU_RELRO || !(segment->p_flags & PF_W))) {
        object_lock(object);
        if (!protect(object, segment, PROT_WRITE))
            return false;
        object->unlocked = segment;
    }
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
    return true;
}

void object_lock(struct object *object) {
    if (object->unlocked)
        protect(object, object->unlocked, 0);
    object->unlocked = NULL;
}

// NOLINTEND(performance-no-int-to-ptr)
