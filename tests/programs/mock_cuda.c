/* Stands in for libcuda.so.1: one GPU at 0000:17:00.0, whose memory is ordinary memory behind a slow link.
 * It keeps the driver API's rules on order, and has only the _v2 symbols, as cuda.h would choose.
 * It cannot release a context, which the probe must keep for its next channel. */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, NO_CONTEXT = 201 };
enum { DEVICE = 7, TO_DEVICE_NS_PER_KB = 2000, TO_HOST_NS_PER_KB = 500 };

/* Set and read by the test. */
int mock_corrupts, mock_is_full, mock_resources_held;

static bool initialized;
static _Thread_local void *current;
static char *device_memory, *pinned;
static size_t device_bytes, pinned_bytes;

int cuInit(unsigned flags) {
    initialized = flags == 0;
    return initialized ? SUCCESS : INVALID_VALUE;
}

int cuGetErrorString(int error, const char **text) {
    *text = error == OUT_OF_MEMORY ? "out of memory" : error == INVALID_DEVICE ? "invalid device ordinal" : NULL;
    return *text ? SUCCESS : INVALID_VALUE;
}

int cuDeviceGetByPCIBusId(int *device, const char *pci) {
    *device = DEVICE;
    return !initialized ? NOT_INITIALIZED : strcmp(pci, "0000:17:00.0") == 0 ? SUCCESS : INVALID_DEVICE;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &initialized;
    return device == DEVICE ? SUCCESS : INVALID_DEVICE;
}

int cuCtxSetCurrent(void *context) {
    current = context;
    return SUCCESS;
}

int cuMemAlloc_v2(uint64_t *pointer, size_t bytes) {
    if (!current || mock_is_full)
        return current ? OUT_OF_MEMORY : NO_CONTEXT;
    device_memory = malloc(bytes);
    device_bytes = bytes;
    *pointer = (uintptr_t)device_memory;
    ++mock_resources_held;
    return SUCCESS;
}

int cuMemFree_v2(uint64_t pointer) {
    if (!current || pointer != (uintptr_t)device_memory)
        return INVALID_VALUE;
    free(device_memory);
    --mock_resources_held;
    return SUCCESS;
}

int cuMemHostRegister_v2(void *host, size_t bytes, unsigned flags) {
    if (!current || flags)
        return INVALID_VALUE;
    pinned = host;
    pinned_bytes = bytes;
    ++mock_resources_held;
    return SUCCESS;
}

int cuMemHostUnregister(void *host) {
    if (!current || host != pinned)
        return INVALID_VALUE;
    pinned = NULL;
    --mock_resources_held;
    return SUCCESS;
}

static bool allowed(uint64_t device, const void *host, size_t bytes) {
    return current && device == (uintptr_t)device_memory && host == pinned && bytes <= device_bytes &&
           bytes <= pinned_bytes;
}

static void copy_slowly(void *to, const void *from, size_t bytes, long ns_per_kb) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    const long ns = end.tv_nsec + (long)bytes * ns_per_kb / 1000;
    end = (struct timespec){end.tv_sec + ns / 1000000000, ns % 1000000000};
    memcpy(to, from, bytes);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) != 0) {
    }
}

int cuMemcpyHtoD_v2(uint64_t device, const void *host, size_t bytes) {
    if (!allowed(device, host, bytes))
        return INVALID_VALUE;
    copy_slowly(device_memory, host, bytes, TO_DEVICE_NS_PER_KB);
    device_memory[bytes / 2] ^= (char)mock_corrupts;
    return SUCCESS;
}

int cuMemcpyDtoH_v2(void *host, uint64_t device, size_t bytes) {
    if (!allowed(device, host, bytes))
        return INVALID_VALUE;
    copy_slowly(host, device_memory, bytes, TO_HOST_NS_PER_KB);
    return SUCCESS;
}
