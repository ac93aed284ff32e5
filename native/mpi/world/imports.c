/* Looks at each object that the process loads for what it takes from the MPI library and from the launcher.
 *
 * MPI's own objects are exempt: the library, Open MPI's components, whatever is loaded during an MPI call, and all that
 * those need. Language bindings are not, so a binding with a new way past the C functions is noticed.
 *
 * An object that comes after the renumbering may never make the call in question, so it is let in. Its reference leads
 * to a function that ends the job. */
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "guest/map.h"
#include "mpi/interposer/interposer.h"
#include "mpi/world/internal.h"

enum { MAX_OBJECTS = 8192, REASON_BYTES = 256 };

/* They number processes as the launcher does. */
static const char launcher_interfaces[][12] = {
    "PMI_",      "PMI2_",   "PMIx_",  "shmem_",  "shmemx_", "pshmem_",
    "start_pes", "nvshmem", "gaspi_", "pgaspi_", "gex_",    "gasnet",
};

/* Programs read their environment and open files through these, so they are not MPI's even if MPI needs them. */
static const char language_runtimes[][12] = {
    "libgfortran", "libifcore", "libifport", "libflang",  "libnvf", "libpgf",
    "libf.so",     "libfi.so",  "libu.so",   "libstdc++", "libc++",
};

struct loaded {
    uint64_t identity;
    struct dl_phdr_info image;
    bool is_mpi, is_followed, is_watched, is_examined;
};

/* The loader's lock guards all this, since all is done inside dl_iterate_phdr. `objects` is in the loader's order. */
static struct loaded objects[MAX_OBJECTS];
static size_t object_count, kept_count, next_old;
static unsigned long long loads;
static const struct loaded *library;
static struct object library_symbols;
static char late_reason[REASON_BYTES];
static bool has_mpich_binding;

static atomic_bool is_watching;

static bool begins(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *file_name(const struct dl_phdr_info *image) {
    const char *slash = strrchr(image->dlpi_name, '/');
    return slash ? slash + 1 : image->dlpi_name[0] ? image->dlpi_name : "the program";
}

/* New objects come last, and the others keep their order, so the list is brought up to date in place. */
static int list_object(struct dl_phdr_info *image, size_t size, void *unused) {
    (void)size, (void)unused;
    uint64_t identity = digest_bytes(image->dlpi_addr, image->dlpi_name, strlen(image->dlpi_name));
    while (next_old < object_count && objects[next_old].identity != identity)
        next_old++;
    if (kept_count == MAX_OBJECTS) {
        object_that("the program has loaded more than %d libraries", MAX_OBJECTS);
        return 1;
    }
    struct loaded *entry = &objects[kept_count++];
    if (next_old < object_count) {
        *entry = objects[next_old++];
    } else {
        const char *name = file_name(image);
        *entry = (struct loaded){identity, .is_mpi = inside_mpi || begins(name, "mca_") || begins(name, "libmca_")};
    }
    entry->image = *image;
    return 0;
}

static void find_library(void) {
    library = NULL;
    for (struct loaded *entry = objects; entry < objects + object_count; entry++) {
        struct object object = object_of(&entry->image);
        if (!object_symbol(&object, MPI_LANDMARK))
            continue;
        if (library) {
            object_that("the program has loaded two MPI libraries, %s and %s", file_name(&library->image),
                        file_name(&entry->image));
            continue;
        }
        library = entry;
        library_symbols = object;
        entry->is_mpi = true;
        if (!entry->is_examined)
            unknown_functions_guard(&library_symbols);
        entry->is_examined = true;
    }
}

static void exempt_needs_of(struct loaded *needer) {
    needer->is_mpi = needer->is_followed = true;
    struct object object = object_of(&needer->image);
    for (struct loaded *entry = objects; entry < objects + object_count; entry++)
        if (!entry->is_followed && object_needs(&object, file_name(&entry->image)))
            exempt_needs_of(entry);
}

static void redirect(struct object *object, uintptr_t *word, void *function) {
    if (!object_store(object, word, (uintptr_t)function))
        object_that("this system does not let topomap watch the program's calls");
}

static void watch_reference(struct object *object, const Elf64_Sym *symbol, uintptr_t *word) {
    const char *name = object->names + symbol->st_name;
    void *reader = symbol->st_shndx == SHN_UNDEF ? rank_variables_reader(object, name) : NULL;
    if (reader && *word)
        redirect(object, word, reader);
}

/* Unlike getenv, these matter only in a process that has MPI. */
static void watch_files_and_environ(struct object *object, const Elf64_Sym *symbol, uintptr_t *word) {
    const char *name = object->names + symbol->st_name;
    if (strcmp(name + strspn(name, "_"), "environ") == 0)
        rank_variables_search_constants(object, file_name(object->image));
    void *opener = symbol->st_shndx == SHN_UNDEF ? host_files_opener(name) : NULL;
    if (opener && *word && !rank_variables_reader(object, name))
        redirect(object, word, opener);
}

static void stop_late(void) {
    stop_for(late_reason);
}

static void refuse_reference(struct object *object, uintptr_t *word, const char *name, const char *fault) {
    char reason[REASON_BYTES];
    (void)snprintf(reason, sizeof reason, "%s uses %s, which %s", file_name(object->image), name, fault);
    object_that("%s", reason);
    if (!world_substitute)
        return;
    memcpy(late_reason, reason, sizeof reason);
    if (!object_store(object, word, (uintptr_t)stop_late))
        stop_late();
}

static bool is_launcher_interface(const char *name) {
    for (size_t i = 0; i < sizeof launcher_interfaces / sizeof *launcher_interfaces; i++)
        if (name[0] == launcher_interfaces[i][0] && begins(name, launcher_interfaces[i]))
            return true;
    return false;
}

static void examine_reference(struct object *object, const Elf64_Sym *symbol, uintptr_t *word) {
    const char *name = object->names + symbol->st_name;
    /* A weak reference that nothing satisfies is 0. */
    if (symbol->st_shndx != SHN_UNDEF || !*word || ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT)
        return;
    if (is_launcher_interface(name))
        refuse_reference(object, word, name, "numbers the processes as the launcher does");
    const Elf64_Sym *definition = mpi_may_name_function(name) ? object_symbol(&library_symbols, name) : NULL;
    if (!definition || ELF64_ST_TYPE(definition->st_info) == STT_OBJECT)
        return;
    if (!is_known_function(name))
        refuse_reference(object, word, name, "topomap does not know");
    has_mpich_binding = has_mpich_binding || begins(name, "MPII_");
}

static bool is_exempt(const struct loaded *entry) {
    for (size_t i = 0; entry->is_mpi && i < sizeof language_runtimes / sizeof *language_runtimes; i++)
        if (begins(file_name(&entry->image), language_runtimes[i]))
            return false;
    return entry->is_mpi;
}

static void examine(struct loaded *entry) {
    struct object object = object_of(&entry->image);
    if (is_exempt(entry) || object_holds(&object, objects))
        return;
    if (!entry->is_watched)
        object_references(&object, watch_reference);
    if (!entry->is_examined && library) {
        object_references(&object, examine_reference);
        object_references(&object, watch_files_and_environ);
    }
    object_lock(&object);
    entry->is_watched = true;
    entry->is_examined = library != NULL;
}

enum { UPDATED = 1, OVERTAKEN };

/* `expected_loads` is NULL inside the loader. */
static int update(struct dl_phdr_info *first, size_t size, void *expected_loads) {
    (void)size;
    if (expected_loads && first->dlpi_adds != *(unsigned long long *)expected_loads)
        return OVERTAKEN;
    if (first->dlpi_adds != loads) {
        loads = first->dlpi_adds;
        kept_count = next_old = 0;
        dl_iterate_phdr(list_object, NULL);
        object_count = kept_count;
        find_library();
        for (struct loaded *entry = objects; entry < objects + object_count; entry++)
            if (entry->is_mpi && !entry->is_followed)
                exempt_needs_of(entry);
        for (struct loaded *entry = objects; entry < objects + object_count; entry++)
            if (!entry->is_examined)
                examine(entry);
    }
    /* Those internal functions take MPICH's own handles, which are not the program's there. */
    if (has_mpich_binding && mpi_abi.family == MPI_FAMILY_STANDARD)
        object_that("the program uses MPICH's bindings for Fortran or C++ on the ABI of MPI 5");
    return UPDATED;
}

static int count_loads(struct dl_phdr_info *first, size_t size, void *count) {
    (void)size;
    *(unsigned long long *)count = first->dlpi_adds;
    return 1;
}

/* What another thread is loading is listed before it is bound, and must not be touched. dladdr waits for that. */
void imports_examine(void) {
    unsigned long long count = 0;
    Dl_info unused;
    is_watching = true;
    do {
        dl_iterate_phdr(count_loads, &count);
        dladdr(objects, &unused);
    } while (dl_iterate_phdr(update, &count) == OVERTAKEN);
}

void world_notes_objects(void) {
    int program_errno = errno;
    if (is_watching || getenv(WORLD_WATCH_VARIABLE)) {
        is_watching = true;
        dl_iterate_phdr(update, NULL);
    }
    errno = program_errno;
}

static int holds_page(struct dl_phdr_info *image, size_t size, void *page) {
    (void)size;
    for (const Elf64_Phdr *segment = image->dlpi_phdr; segment < image->dlpi_phdr + image->dlpi_phnum; segment++) {
        uintptr_t start = image->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && start < (uintptr_t)page + getpagesize() &&
            (uintptr_t)page < start + segment->p_memsz)
            return 1;
    }
    return 0;
}

bool imports_hold(uintptr_t address) {
    return dl_iterate_phdr(holds_page, as_pointer(address));
}
