/* What the kernel says of one GPU. No device is opened, because that starts its driver, which takes seconds. */
#ifndef TOPOMAP_GPUS_DRIVER_H
#define TOPOMAP_GPUS_DRIVER_H

#include <stdbool.h>
#include <stdint.h>

#define GPU_UUID_SIZE 64

struct gpu_device {
    bool present;             /* this host has a PCI function at that address */
    bool usable;              /* its device file exists, and neither its mode nor a device cgroup keeps us out */
    char uuid[GPU_UUID_SIZE]; /* empty unless the driver tells */
};

/* `address` is a PCI address such as 0000:3b:00.0. */
struct gpu_device gpu_device_at(const char *address, bool nvidia);

/* How many of the vendor's device files this process may use, whichever GPUs they stand for. */
uint32_t usable_gpu_files(bool nvidia);

#endif
