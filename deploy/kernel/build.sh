#!/usr/bin/env bash
# Takes the microVMs' kernel from Debian's cloud package, into the directory given:
#
#   vmlinux       the kernel, as an ELF file
#   modules.cpio  the drivers that a guest needs, for its initramfs
#   host.cpio     those that it needs as well to run microVMs itself, in the KVM lab
#
# `--suite NAME` before the directory takes another release's kernel, for the lab itself.
# `skerry setup` runs this too. DEBIAN_MIRROR and DEBIAN_SECURITY_MIRROR may be set.
set -euo pipefail
suite=bookworm # Linux 6.1, which Firecracker supports as a guest
if [ "$1" = --suite ]; then
	suite=$2
	shift 2
fi
out=$(realpath -m "$1")
# virtio_pci is for QEMU, under which tests boot the same guest. With tcp_diag, a
# copy can reset the connections of its source. fuse is for volumes. dm_mod joins an image's layers.
guest_modules="virtio_mmio virtio_pci virtio_blk virtio_net virtio-rng virtio_balloon vmw_vsock_virtio_transport dm_mod erofs overlay ext4 tcp_diag fuse"
# These are for Docker, with either kind of iptables.
guest_modules+=" veth bridge br_netfilter nf_conntrack_netlink nf_tables nft_compat nft_chain_nat"
guest_modules+=" iptable_filter iptable_nat iptable_raw iptable_mangle ip6table_filter ip6table_nat ip6table_raw"
guest_modules+=" xt_addrtype xt_comment xt_conntrack xt_mark xt_MASQUERADE xt_multiport xt_nat xt_tcpudp ipt_REJECT"
host_modules="kvm-amd tun nft_tproxy nft_limit"

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 0755 "$work"
mmdebstrap --quiet --mode=root --variant=extract --include=linux-image-cloud-amd64 "$suite" "$work/root" \
	${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} ${DEBIAN_SECURITY_MIRROR:+"deb $DEBIAN_SECURITY_MIRROR $suite-security main"}
[ -e "$work/root/lib" ] || ln -s usr/lib "$work/root/lib"
version=$(ls "$work/root/lib/modules")
mkdir -p "$out"

# A bzImage's header says where its compressed ELF file is. The last 4 bytes are its size.
image=$work/root/boot/vmlinuz-$version
field() { od -An -tu"$2" -j"$1" -N"$2" "$image" | tr -d ' '; }
start=$((($(field 497 1) + 1) * 512 + $(field 584 4)))
unpack=lz4
if grep -q '^CONFIG_KERNEL_ZSTD=y' "$work/root/boot/config-$version"; then unpack=zstd; fi
dd if="$image" iflag=skip_bytes,count_bytes skip="$start" count=$(($(field 588 4) - 4)) status=none | "$unpack" -dq >"$out/vmlinux"

# The guest's init loads /modules in the order of their names.
depmod -b "$work/root" "$version"
count=100
pack() {
	mkdir -p "$work/$1/modules"
	for file in $(modprobe -C /dev/null -d "$work/root" -S "$version" --show-depends -a $2 | awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
		cp "$file" "$work/$1/modules/$((count++))-$(basename "$file")"
	done
	find "$work/$1" -name '*.xz' -exec xz -d {} +
	(cd "$work/$1" && find modules | LC_ALL=C sort | cpio --quiet -o -H newc -R 0:0) >"$out/$1.cpio"
}
pack modules "$guest_modules"
pack host "$host_modules"

cp "$work/root/usr/share/doc/linux-image-$version/copyright" "$out/LICENSE"
echo "$version" >"$out/VERSION"
