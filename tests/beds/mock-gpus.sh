#!/bin/sh
# Runs a command that sees the kernel's files of four GPUs, at 0000:c0:00.0 to 0000:c3:00.0. Needs root.
#
#   mock-gpus.sh LIST CMD...    LIST names the GPUs that have a device file, as "2 3"
#
# Their minors descend, as they may on a real node: GPU 0 is /dev/nvidia3 (195:3) and /dev/dri/renderD131.
set -eu
[ "${MOCK_GPUS_INSIDE:-}" ] || MOCK_GPUS_INSIDE=1 exec unshare --mount "$0" "$@"
granted=$1
shift

dev=$(mktemp -d)
mount -t tmpfs tmpfs "$dev"
cp -a /dev/null /dev/zero /dev/random /dev/urandom "$dev"
mkdir "$dev/dri" "$dev/pts" "$dev/shm"
mount --bind /dev/pts "$dev/pts"
ln -s pts/ptmx "$dev/ptmx"
mount --rbind "$dev" /dev
umount --lazy "$dev"
rmdir "$dev"
mount -t tmpfs tmpfs /proc/driver
mount -t tmpfs tmpfs /sys/bus/pci/devices

for gpu in 0 1 2 3; do
    address=0000:c$gpu:00.0 minor=$((3 - gpu))
    mkdir -p "/proc/driver/nvidia/gpus/$address" "/sys/bus/pci/devices/$address/drm/renderD$((128 + minor))"
    printf 'Model: \t\t Mock\nGPU UUID: \t GPU-%s\nBus Location: \t %s\nDevice Minor: \t %s\n' \
        "$gpu$gpu$gpu$gpu-abcd" "$address" "$minor" >"/proc/driver/nvidia/gpus/$address/information"
done
for gpu in $granted; do
    mknod "/dev/nvidia$((3 - gpu))" c 195 $((3 - gpu))
    mknod "/dev/dri/renderD$((131 - gpu))" c 226 $((131 - gpu))
done
exec "$@"
