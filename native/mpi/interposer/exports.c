#include "mpi/interposer/exports.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "guest/guest.h"
#include "guest/objects.h"
#include "mpi/interposer/interposer.h"
#include "mpi/world/hooks.h"

/* The loader's lock guards this, since all is done inside dl_iterate_phdr. */
static struct {
    unsigned long long loads, unloads;
    const Elf64_Sym *landmark; /* of the MPI library, or NULL if there is none */
    bool was_refused;
} seen;

static atomic_bool is_settled;

/* Whether load_hook/load_hook.c gets its calls. The interposer's start-up code makes one before its constructor. */
static atomic_bool is_hooked;

static int visit_object(struct dl_phdr_info *image, size_t size, void *visit) {
    (void)size;
    struct object object = object_of(image);
    ((void (*)(struct object *))visit)(&object);
    object_lock(&object);
    return 0;
}

static void for_each_object(void (*visit)(struct object *)) {
    dl_iterate_phdr(visit_object, (void *)visit);
}

static bool is_interposer(const struct object *object) {
    return object_holds(object, &seen);
}

static void store(struct object *object, uintptr_t *word, uintptr_t value) {
    if (!object_store(object, word, value))
        seen.was_refused = true;
}

/* The loader passes over a symbol whose value is 0. */
static void point_symbol(struct object *object, Elf64_Sym *symbol, const void *function) {
    store(object, &symbol->st_value, function ? (uintptr_t)function - object->image->dlpi_addr : 0);
}

static void find_library(struct object *object) {
    if (!seen.landmark)
        seen.landmark = object_symbol(object, MPI_LANDMARK);
}

/* Only what the program starts with is sure to be global and to stay, so that a wrapper can pass a call on to it. A
 * plugin's own stand-in for a newer function is left to the loader. The guard's MPI_Init is only another wrapper. */
static void find_first_definitions(struct object *object) {
    if (is_interposer(object) || strstr(object->image->dlpi_name, GUARD_LIBRARY))
        return;
    for (struct exported *entry = exports; entry < exports + export_count; entry++)
        entry->is_defined_at_start = entry->is_defined_at_start || object_symbol(object, entry->name);
}

static void lead_library_to_wrappers(struct object *object) {
    if (!object_holds(object, seen.landmark))
        return;
    for (struct exported *entry = exports; entry < exports + export_count; entry++) {
        Elf64_Sym *symbol = object_symbol(object, entry->name);
        entry->is_in_library = symbol != NULL;
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        void *function = symbol ? (void *)(object->image->dlpi_addr + symbol->st_value) : NULL;
        if (function != entry->direct)
            entry->original = symbol && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC ? function : NULL;
        if (entry->original)
            point_symbol(object, symbol, entry->direct);
    }
}

/* Without the hook, the library's arrival may go unnoticed until a wrapper is called, so they all wait for it. */
static bool is_offered(const struct exported *entry) {
    return entry->is_defined_at_start || (seen.landmark ? entry->is_in_library : !is_hooked);
}

static int by_name(const void *name, const void *entry) {
    return strcmp(name, ((const struct exported *)entry)->name);
}

static void rebind(struct object *object, const Elf64_Sym *symbol, uintptr_t *word) {
    const char *name = object->names + symbol->st_name;
    if (!mpi_may_name_function(name))
        return;
    const struct exported *entry = bsearch(name, exports, export_count, sizeof *exports, by_name);
    if (!entry)
        return;
    if (entry->original && *word == (uintptr_t)entry->original)
        store(object, word, (uintptr_t)entry->direct);
    else if (!is_offered(entry) && *word == (uintptr_t)entry->wrapper && ELF64_ST_BIND(symbol->st_info) == STB_WEAK)
        store(object, word, 0);
}

static void apply(struct object *object) {
    if (!is_interposer(object)) {
        object_references(object, rebind);
        return;
    }
    for (const struct exported *entry = exports; entry < exports + export_count; entry++)
        point_symbol(object, object_symbol(object, entry->name), is_offered(entry) ? entry->wrapper : NULL);
}

static int update(struct dl_phdr_info *first, size_t size, void *unused) {
    (void)size, (void)unused;
    if (first->dlpi_adds == seen.loads)
        return 1;
    const Elf64_Sym *before = seen.landmark;
    seen.landmark = NULL;
    for_each_object(find_library);
    if (!seen.loads)
        for_each_object(find_first_definitions);
    /* A library that was unloaded may have come back at the same address. */
    if (!seen.loads || seen.landmark != before || (before && first->dlpi_subs != seen.unloads)) {
        for (size_t i = 0; !seen.landmark && i < export_count; i++)
            exports[i].original = NULL;
        for_each_object(lead_library_to_wrappers);
        for_each_object(apply);
    }
    seen.loads = first->dlpi_adds;
    seen.unloads = first->dlpi_subs;
    return 1;
}

bool exports_update(void) {
    int error = errno;
    if (!is_settled)
        dl_iterate_phdr(update, NULL);
    errno = error;
    return !seen.was_refused;
}

EXPORTED void topomap_objects_loaded(void) {
    is_hooked = true;
    exports_update();
    world_notes_objects();
}

__attribute__((constructor)) static void start(void) {
    exports_update();
    world_notes_objects();
}

static void **field_of(struct mpi_functions *table, const struct exported *entry) {
    return (void **)((char *)table + entry->field);
}

void exports_settle(struct mpi_functions *library, struct mpi_functions *tool) {
    is_settled = true;
    /* The PMPI_ names come last, and so are the ones that stay in `library`. */
    for (const struct exported *entry = exports; entry < exports + export_count; entry++) {
        if (!entry->original)
            continue;
        void **next = field_of(entry->name[0] == 'P' ? &pmpi : tool, entry);
        if (*next == entry->direct)
            *next = entry->original;
        *field_of(library, entry) = entry->original;
    }
}

void exports_find_tool(struct mpi_functions *tool) {
    for (const struct exported *entry = exports; entry < exports + export_count; entry++) {
        void *next = *field_of(&next_tool, entry);
        if (entry->name[0] != 'P' && next && next != entry->original && !exports_is_original(next))
            *field_of(tool, entry) = next;
    }
}

bool exports_is_original(const void *function) {
    for (const struct exported *entry = exports; entry < exports + export_count; entry++)
        if (entry->original == function)
            return true;
    return false;
}
