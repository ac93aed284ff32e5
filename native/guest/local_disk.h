/* Tells a host's own file systems from those that it may share with others. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/vfs.h>

/* True in doubt. */
static inline bool is_on_local_disk(const char *path) {
    /* ext2 to ext4, XFS, Btrfs, ZFS, F2FS, tmpfs, ramfs and overlayfs */
    static const uint32_t magics[] = {0xef53,     0x58465342, 0x9123683e, 0x2fc12fc1,
                                      0xf2f52010, 0x01021994, 0x858458f6, 0x794c7630};
    struct statfs system;
    if (statfs(path, &system) != 0)
        return true;
    for (size_t i = 0; i < sizeof magics / sizeof *magics; i++)
        if ((uint32_t)system.f_type == magics[i])
            return true;
    return false;
}
