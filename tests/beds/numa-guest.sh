#!/bin/bash
# Runs a command in an emulated NUMA machine (QEMU TCG) that sees this machine's
# root file system, so the programs installed here run there unchanged.
# Needs qemu-system-x86, busybox-static, cpio and kmod, on Debian.
#
#   numa-guest.sh CMD...      run CMD in the current directory; exit with its status
#
# The guest: 2 sockets x 4 cores x 2 threads, with SLIT and HMAT tables.
#   node 0: CPUs 0-3    socket 0   eth0 (PCI bus 0x20)
#   node 1: CPUs 4-7    socket 0
#   node 2: CPUs 8-11   socket 1   eth1 (PCI bus 0x40)
#   node 3: CPUs 12-15  socket 1
#   node 4: memory only, nearest to node 0
# The two NICs are cabled to each other and to nothing else.
#
# The root is shared read-only under a throw-away overlay. Only files written to
# $OUT (in the guest: /run/out) are kept.
# Settings: OUT=./guest-out  TIMEOUT=600  CACHE=~/.cache/numa-guest
#           CPU=Nehalem  TCG_THREAD=single (with multi, the 16 CPUs spin for each other on a small or busy machine)
set -euo pipefail

[ $# -gt 0 ] || { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }
CACHE=${CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/numa-guest}
OUT=${OUT:-$PWD/guest-out}
mkdir -p "$CACHE" "$OUT"
CACHE=$(readlink -f "$CACHE")
TMP=$(mktemp -d)
trap 'rm -rf "$TMP"' EXIT

# Debian's kernel, unpacked rather than installed.
if [ ! -d "$CACHE/kernel" ]; then
    package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2}')
    (cd "$TMP" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package")
    dpkg-deb -x "$TMP"/linux-image-*.deb "$TMP/kernel"
    depmod -b "$TMP/kernel" "$(ls "$TMP/kernel/lib/modules")"
    mv "$TMP/kernel" "$CACHE/kernel"
fi
version=$(ls "$CACHE/kernel/lib/modules")

# The initramfs: busybox, the modules needed to mount the root, and the job.
root=$TMP/initramfs
mkdir -p "$root"/{bin,modules,lower,upper,new}
cp "$(command -v busybox)" "$root/bin/"
modprobe -d "$CACHE/kernel" -S "$version" -a --show-depends virtio_pci 9pnet_virtio 9p overlay virtio_net |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r module; do
    cp "$module" "$root/modules/"
    basename "$module" >>"$root/modules/order"
done
{
    printf 'export PATH=%q HOME=%q PYTHONPATH=%q\ncd %q\n' "$PATH" "$HOME" "${PYTHONPATH:-}" "$PWD"
    printf '%q ' "$@"
} >"$root/job"
cat >"$root/init" <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
for m in \$(cat /modules/order); do insmod /modules/\$m; done
o=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o \$o,ro,cache=loose root /lower
mount -t tmpfs tmpfs /upper
mkdir /upper/data /upper/work
mount -t overlay -o lowerdir=/lower,upperdir=/upper/data,workdir=/upper/work overlay /new
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
mount -t devtmpfs dev /new/dev
mkdir -p /new/dev/shm /new/dev/pts
mount -t tmpfs tmpfs /new/dev/shm
mount -t devpts devpts /new/dev/pts
ln -s /proc/self/fd /new/dev/fd
mount -t tmpfs tmpfs /new/run
mkdir -p /new/run/out /new/usr/lib/modules/$version
mount -t 9p -o \$o out /new/run/out
mount --bind "/new$CACHE/kernel/lib/modules/$version" /new/usr/lib/modules/$version
hostname guest
echo "127.0.0.1 localhost guest" >/new/etc/hosts
ip link set lo up
cp /job /bin/busybox /new/run/
# switch_root rather than chroot: "ip netns" and "unshare" need a real root mount.
exec switch_root /new /run/busybox sh -c \
    '/bin/bash /run/job </dev/null; echo \$? >/run/out/status; /run/busybox poweroff -f'
INIT
chmod +x "$root/init"
(cd "$root" && find . | cpio --quiet -o -H newc) >"$TMP/initrd"

args=()
for n in 0 1 2 3 4; do
    args+=(-object "memory-backend-ram,id=mem$n,size=1G")
    if ((n < 4)); then
        args+=(-numa "node,nodeid=$n,memdev=mem$n,cpus=$((4 * n))-$((4 * n + 3)),initiator=$n")
    else
        args+=(-numa "node,nodeid=$n,memdev=mem$n,initiator=0")
    fi
done
distance() { # FROM TO
    if (($1 == $2)); then echo 10
    elif (($1 == 4 || $2 == 4)); then echo $(($1 + $2 < 6 ? 24 + 2 * ($1 + $2 - 4) : 40))
    elif (($1 / 2 == $2 / 2)); then echo 12
    else echo 32; fi
}
for a in 0 1 2 3 4; do
    for b in 0 1 2 3 4; do
        d=$(distance $a $b)
        args+=(-numa "dist,src=$a,dst=$b,val=$d")
        ((a < 4)) || continue
        lb=hmat-lb,initiator=$a,target=$b,hierarchy=memory
        args+=(-numa "$lb,data-type=access-latency,latency=$((d * 10))")
        args+=(-numa "$lb,data-type=access-bandwidth,bandwidth=$((1000 / d))G")
    done
done
nic() { # INDEX NUMA_NODE PCI_BUS
    args+=(-device "pxb-pcie,id=pxb$1,bus=pcie.0,bus_nr=$3,numa_node=$2"
        -device "pcie-root-port,id=port$1,bus=pxb$1,chassis=$(($1 + 1))"
        -netdev "hubport,id=net$1,hubid=0"
        -device "virtio-net-pci,bus=port$1,netdev=net$1,romfile=")
}
nic 1 2 64 # the guest numbers the NICs in reverse order
nic 0 0 32

rm -f "$OUT/status"
timeout "${TIMEOUT:-600}" qemu-system-x86_64 -nodefaults -display none -serial stdio -no-reboot \
    -machine q35,hmat=on -accel "tcg,thread=${TCG_THREAD:-single}" -cpu "${CPU:-Nehalem}" \
    -m 5G -smp 16,sockets=2,cores=4,threads=2 "${args[@]}" \
    -fsdev local,id=root,path=/,security_model=none,readonly=on,multidevs=remap \
    -device virtio-9p-pci,bus=pcie.0,fsdev=root,mount_tag=root \
    -fsdev "local,id=out,path=$OUT,security_model=none" \
    -device virtio-9p-pci,bus=pcie.0,fsdev=out,mount_tag=out \
    -kernel "$CACHE/kernel/boot/vmlinuz-$version" -initrd "$TMP/initrd" \
    -append "console=ttyS0 loglevel=1 panic=-1 mitigations=off numa_balancing=disable" \
    </dev/null 2>&1 | sed -u 's/\r$//; /hub 0 is not connected/d; /reboot: Power down/d'
[ -s "$OUT/status" ] || { echo "numa-guest: the guest stopped before the command ended" >&2; exit 125; }
exit "$(cat "$OUT/status")"
