/* The program's attributes are set on the world itself, and again on the substitute, from which MPI_Comm_dup copies
 * them. Their callbacks are wrapped, so that they are handed MPI_COMM_WORLD and never hear of the second setting.
 *
 * Fortran and C++ have ways of their own past the C functions. Open MPI's bindings call its ompi_attr_ functions.
 * MPICH's create a keyval in C, and then give it proxies that call the callbacks in their language. */
#include <pthread.h>
#include <stdlib.h>

#include "guest/map.h"
#include "mpi/world/internal.h"

/* Open MPI's numbers for attributes of communicators, and for its predefined keys. */
enum { OPEN_MPI_COMM_ATTR = 1, OPEN_MPI_LASTUSEDCODE = 5 };

/* The keys from MPI_TAG_UB on that a library defines. */
enum { PREDEFINED_KEYS = 7 };

/* Libraries spell MPI_COMM_NULL_COPY_FN and its like as numbers below this. */
enum { LOWEST_FUNCTION = 4096 };

enum role { COPY, DELETE, COPY_PROXY, DELETE_PROXY };

/* By key and role. A key that MPI gives out again has its entries overwritten. */
static struct map callbacks;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The key of an attribute on the substitute and its duplicates. */
static int descendant_mark;

static int fortran_substitute;

static _Thread_local bool is_mirroring;

static void *callback_of(uintptr_t key, enum role role) {
    pthread_mutex_lock(&lock);
    void *callback = map_get(&callbacks, (uint32_t)key, role);
    pthread_mutex_unlock(&lock);
    return callback;
}

static void keep_callback(uintptr_t key, enum role role, uintptr_t callback) {
    pthread_mutex_lock(&lock);
    struct map_entry *entry = map_entry(&callbacks, (uint32_t)key, role);
    if (entry)
        entry->pointer = as_pointer(callback);
    pthread_mutex_unlock(&lock);
    if (!entry)
        stop_for("a rank ran out of memory");
}

int decline_copy(mpi_handle comm, int key, void *state, void *value, void *copy, int *is_copied) {
    (void)comm, (void)key, (void)state, (void)value, (void)copy;
    *is_copied = 0;
    return 0;
}

static int copy_mark(mpi_handle comm, int key, void *state, void *value, void **copy, int *is_copied) {
    (void)comm, (void)key, (void)state;
    *copy = value;
    *is_copied = 1;
    return 0;
}

static int delete_mark(void) {
    return 0;
}

static bool descends_from_world(mpi_handle comm) {
    void *value = NULL;
    int is_set = 0;
    return pmpi.Comm_get_attr(comm, descendant_mark, (void *)&value, &is_set) == 0 && is_set;
}

void attributes_prepare(mpi_handle substitute) {
    pmpi.Comm_create_keyval(copy_mark, delete_mark, &descendant_mark, NULL);
    pmpi.Comm_set_attr(substitute, descendant_mark, NULL);
    fortran_substitute = open_mpi_fortran_handle(substitute);
}

/* An error that a callback makes and handles is not the error of the call that runs it. */
static int call_back(struct any_call call) {
    bool earlier = was_error_handled;
    int result = (int)make_call(call);
    was_error_handled = earlier;
    return result;
}

/* In C a callback begins with the communicator and the key. */
static int call_in_c(enum role role, struct any_call call) {
    if (is_mirroring)
        return 0;
    call.function = callback_of(call.words[1], role);
    call.words[0] = untranslate_comm(call.words[0]);
    return call_back(call);
}

static int copy_in_c(ANY_PARAMETERS) {
    return call_in_c(COPY, (struct any_call){.words = {ANY_ARGUMENTS}});
}

static int delete_in_c(ANY_PARAMETERS) {
    return call_in_c(DELETE, (struct any_call){.words = {ANY_ARGUMENTS}});
}

/* A proxy begins with the callback, the communicator and the key. */
static int call_by_proxy(enum role role, enum role proxy, struct any_call call) {
    if (is_mirroring)
        return 0;
    call.function = callback_of(call.words[2], proxy);
    call.words[0] = (uintptr_t)callback_of(call.words[2], role);
    call.words[1] = untranslate_comm(call.words[1]);
    return call_back(call);
}

static int copy_by_proxy(ANY_PARAMETERS) {
    return call_by_proxy(COPY, COPY_PROXY, (struct any_call){.words = {ANY_ARGUMENTS}});
}

static int delete_by_proxy(ANY_PARAMETERS) {
    return call_by_proxy(DELETE, DELETE_PROXY, (struct any_call){.words = {ANY_ARGUMENTS}});
}

static void copy_in_fortran(int *comm, int *key, void *state, void *value, void *copy, void *is_copied, int *error) {
    int world = OPEN_MPI_FORTRAN_WORLD;
    void (*callback)(int *, int *, void *, void *, void *, void *, int *) = callback_of(*key, COPY);
    callback(*comm == fortran_substitute ? &world : comm, key, state, value, copy, is_copied, error);
}

static void delete_in_fortran(int *comm, int *key, uintptr_t value, uintptr_t state, int *error) {
    if (is_mirroring)
        *error = 0;
    else
        call_back((struct any_call){callback_of(*key, DELETE),
                                    {(uintptr_t)comm, (uintptr_t)key, value, state, (uintptr_t)error}});
}

/* From `first` on, the call has the two callbacks and the place for the key. */
static int create_keyval(struct any_call call, int first, void *copier, void *deleter) {
    const uintptr_t given[] = {[COPY] = call.words[first], [DELETE] = call.words[first + 1]};
    const uintptr_t wrappers[] = {[COPY] = (uintptr_t)copier, [DELETE] = (uintptr_t)deleter};
    /* The library makes one of these functions out of another. */
    if (given[COPY] == wrappers[COPY] || given[DELETE] == wrappers[DELETE])
        return (int)make_call(call);
    for (enum role role = COPY; role <= DELETE; role++)
        if (given[role] >= LOWEST_FUNCTION)
            call.words[first + role] = wrappers[role];
    int result = 0;
    if (!succeeds(call, &result))
        return result;
    for (enum role role = COPY; role <= DELETE; role++)
        keep_callback(*(int *)as_pointer(call.words[first + 2]), role, given[role]);
    return result;
}

int world_create_keyval(struct any_call call) {
    return create_keyval(call, 0, copy_in_c, delete_in_c);
}

int world_create_open_mpi_keyval(struct any_call call) {
    if ((int)call.words[0] != OPEN_MPI_COMM_ATTR)
        return (int)make_call(call);
    return create_keyval(call, 1, copy_in_c, delete_in_c);
}

int world_create_open_mpi_fortran_keyval(struct any_call call) {
    if ((int)call.words[0] != OPEN_MPI_COMM_ATTR)
        return (int)make_call(call);
    return create_keyval(call, 1, copy_in_fortran, delete_in_fortran);
}

/* MPICH's keys tell their kind of object, so one that has callbacks here is a communicator's. */
int world_set_mpich_proxies(struct any_call call) {
    uintptr_t key = call.words[0];
    if (callback_of(key, COPY) || callback_of(key, DELETE)) {
        keep_callback(key, COPY_PROXY, call.words[1]);
        keep_callback(key, DELETE_PROXY, call.words[2]);
        call.words[1] = (uintptr_t)copy_by_proxy;
        call.words[2] = (uintptr_t)delete_by_proxy;
    }
    return (int)make_call(call);
}

/* An attribute that has no copy callback stays with the world in any case. */
static int mirror(struct any_call call, uintptr_t key) {
    if (!callback_of(key, COPY))
        return 0;
    is_mirroring = true;
    int result = (int)make_call(call);
    is_mirroring = false;
    return result;
}

int world_change_attribute(struct any_call call) {
    enum { COMM, KEY };
    int result = 0;
    if (!succeeds(call, &result) || !is_true_world(call.words[COMM]))
        return result;
    call.words[COMM] = world_substitute;
    return mirror(call, call.words[KEY]);
}

int world_set_open_mpi_attribute(struct any_call call) {
    enum { KIND, OBJECT, FIELD, KEY };
    int result = 0;
    if (!succeeds(call, &result) || !is_true_world(call.words[OBJECT]))
        return result;
    /* The communicator's table of attributes is a field at the same place in both. */
    call.words[FIELD] += world_substitute - call.words[OBJECT];
    call.words[OBJECT] = world_substitute;
    return mirror(call, call.words[KEY]);
}

/* Open MPI keeps these on the world and its duplicates, and lets nobody set them. MPICH has them everywhere. */
static bool is_inherited_from_world(int key) {
    if (mpi_abi.family == MPI_FAMILY_MPICH || (mpi_abi.family == MPI_FAMILY_OPEN_MPI && key == OPEN_MPI_LASTUSEDCODE))
        return false;
    return key >= mpi_abi.tag_ub && key < mpi_abi.tag_ub + PREDEFINED_KEYS;
}

int world_get_attribute(struct any_call call) {
    enum { COMM, KEY, VALUE, FLAG };
    int result = 0;
    if (!succeeds(call, &result) || *(int *)as_pointer(call.words[FLAG]) ||
        !is_inherited_from_world((int)call.words[KEY]) || !descends_from_world(call.words[COMM]))
        return result;
    call.words[COMM] = mpi_abi.comm_world;
    return (int)make_call(call);
}

/* Such a call is given only the communicator's table of attributes, which is enough to look for the mark. */
static int get_in_fortran(struct any_call call, size_t value_bytes) {
    enum { TABLE, KEY, VALUE, FLAG };
    int *flag = as_pointer(call.words[FLAG]);
    int key = (int)call.words[KEY];
    int result = 0;
    if (!succeeds(call, &result) || *flag || !is_inherited_from_world(key))
        return result;
    int64_t value = 0;
    int is_marked = 0;
    make_call((struct any_call){call.function,
                                {call.words[TABLE], descendant_mark, (uintptr_t)&value, (uintptr_t)&is_marked}});
    const int *of_world = NULL;
    if (is_marked && pmpi.Comm_get_attr(mpi_abi.comm_world, key, (void *)&of_world, flag) == 0 && *flag) {
        value = *of_world;
        memcpy(as_pointer(call.words[VALUE]), &value, value_bytes);
    }
    return result;
}

int world_get_open_mpi_address(struct any_call call) {
    return get_in_fortran(call, sizeof(intptr_t));
}

int world_get_open_mpi_integer(struct any_call call) {
    return get_in_fortran(call, sizeof(int));
}
