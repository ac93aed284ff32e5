#include "gpus/driver.h"

#include <dirent.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The kernel applies a device cgroup's rules to access(2) as it does to open(2). */
static bool may_use(const char *folder_and_prefix, const char *name) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s%s", folder_and_prefix, name);
    return access(path, R_OK | W_OK) == 0;
}

/* The number of a device file need not follow PCI order. */
static void ask_nvidia(const char *address, struct gpu_device *device) {
    char path[PATH_MAX], line[256], minor[16];
    (void)snprintf(path, sizeof path, "/proc/driver/nvidia/gpus/%s/information", address);
    FILE *information = fopen(path, "re");
    if (!information)
        return;
    while (fgets(line, sizeof line, information))
        if (sscanf(line, "Device Minor: %15[0-9]", minor) == 1)
            device->usable = may_use("/dev/nvidia", minor);
        else
            (void)sscanf(line, "GPU UUID: %63s", device->uuid);
    (void)fclose(information);
}

/* AMD's and Intel's runtimes reach a GPU through its render node. */
static void ask_drm(const char *address, struct gpu_device *device) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/drm", address);
    DIR *nodes = opendir(path);
    if (!nodes)
        return;
    for (const struct dirent *node = readdir(nodes); node; node = readdir(nodes))
        if (strncmp(node->d_name, "renderD", strlen("renderD")) == 0)
            device->usable = may_use("/dev/dri/", node->d_name);
    closedir(nodes);
}

struct gpu_device gpu_device_at(const char *address, bool nvidia) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "/sys/bus/pci/devices/%s", address);
    struct gpu_device device = {.present = access(path, F_OK) == 0};
    if (device.present)
        (nvidia ? ask_nvidia : ask_drm)(address, &device);
    return device;
}

uint32_t usable_gpu_files(bool nvidia) {
    glob_t files;
    uint32_t count = 0;
    if (glob(nvidia ? "/dev/nvidia[0-9]*" : "/dev/dri/renderD*", GLOB_NOSORT, NULL, &files) == 0)
        for (size_t i = 0; i < files.gl_pathc; i++)
            count += may_use("", files.gl_pathv[i]);
    globfree(&files);
    return count;
}
