#!/bin/bash
# Builds demo.qcow2 in the current folder, which must be empty: the distribution's kernel, BusyBox and demo_init.sh on
# a FAT disk that boots by BIOS or UEFI. Packages are only downloaded and unpacked: it needs no root and mounts nothing.
set -euo pipefail
export LC_ALL=C

here=$(dirname "${BASH_SOURCE[0]}")
drivers=(virtio_pci virtio_blk virtio_console virtio_net virtio_scsi sd_mod ata_piix sr_mod isofs button evdev)
drivers+=(virtio_balloon)
tools=(busybox-static mtools syslinux syslinux-common syslinux-efi zstd)
apt_options=(-q)

fail() {
    echo "$1" >&2
    exit 1
}

# A package and, in turn, those of its dependencies that are parts of a kernel.
kernel_parts() {
    local part
    echo "$1"
    for part in $(apt-cache "${apt_options[@]}" depends "$1" | awk '$1 == "Depends:" { print $2 }'); do
        case $part in linux-image-* | linux-binary-* | linux-modules-*) kernel_parts "$part" ;; esac
    done
}

download() {
    local kernel packages
    # Debian's kernel for guests, then Ubuntu's.
    for kernel in linux-image-cloud-amd64 linux-image-virtual; do
        mapfile -t packages < <(kernel_parts "$kernel" | sort -u)
        if ((${#packages[@]} > 1)); then
            apt-get "${apt_options[@]}" download "${packages[@]}" "${tools[@]}"
            return
        fi
    done
    echo "apt knows no kernel for guests" >&2
    return 1
}

# The system's package lists may be missing or stale, and only root may renew them.
use_own_package_lists() {
    mkdir -p apt/lists/partial
    printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >apt/no-hooks.conf
    apt_options+=(-c "$PWD/apt/no-hooks.conf" -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt")
    # One broken source does not matter if the others have what is needed.
    apt-get "${apt_options[@]}" update || true
}

# Copies a module after those that it needs, unless the kernel has it built in.
add_module() {
    local name=${1//-/_} file needed
    local pattern=${name//_/[-_]} copy=initrd/modules/$name.ko
    [[ -e $copy ]] && return
    file=$(find unpacked -name "$pattern.ko*" -print -quit)
    case $file in
    *.ko) cp "$file" "$copy" ;;
    *.ko.xz) "$busybox" unxz <"$file" >"$copy" ;;
    *.ko.zst) zstd --decompress <"$file" >"$copy" ;;
    *)
        grep -rq --include=modules.builtin "/$pattern.ko$" unpacked || fail "the kernel has no $name driver"
        return
        ;;
    esac
    for needed in $(tr '\0' '\n' <"$copy" | sed -n 's/^depends=//p' | tr , ' '); do
        add_module "$needed"
    done
    echo "$name" >>initrd/modules/order
}

[[ $(dpkg --print-architecture) == amd64 ]] || fail "this is not an amd64 machine"
if ! download; then
    rm -f ./*.deb
    use_own_package_lists
    download
fi
for package in ./*.deb; do
    dpkg-deb --extract "$package" unpacked
done
# Relative, since the folder's name may hold any character.
PATH=unpacked/usr/bin:$PATH
busybox=$(find unpacked -path '*/bin/busybox' -print -quit)

mkdir -p initrd/{bin,config,dev,modules,proc,sys,tmp}
install -m 755 "$busybox" initrd/bin/busybox
install -m 755 "$here/demo_init.sh" initrd/init
touch initrd/modules/order
for driver in "${drivers[@]}"; do
    add_module "$driver"
done
(cd initrd && find . | bin/busybox cpio -o -H newc) | gzip -1 >initrd.gz

cat >syslinux.cfg <<'END'
DEFAULT demo
LABEL demo
LINUX /vmlinuz
INITRD /initrd.gz
APPEND console=ttyS0 quiet panic=-1 no_timer_check
END
truncate --size 64M demo.raw
mformat -i demo.raw -T 131072 -h 16 -s 32 ::
syslinux --install demo.raw
mcopy -i demo.raw "$(find unpacked -type f -name 'vmlinuz*' -print -quit)" ::vmlinuz
mcopy -i demo.raw initrd.gz syslinux.cfg ::
mmd -i demo.raw ::EFI ::EFI/BOOT
mcopy -i demo.raw "$(find unpacked -path '*/efi64/syslinux.efi' -print -quit)" ::EFI/BOOT/BOOTX64.EFI
mcopy -i demo.raw "$(find unpacked -name ldlinux.e64 -print -quit)" syslinux.cfg ::EFI/BOOT
qemu-img convert -f raw -O qcow2 demo.raw demo.qcow2
