#!/usr/bin/env bash
# Builds a Debian 13 server, as a cloud would give it out, into the directory given: root.ext4,
# vmlinuz and initrd.img. It has systemd, cgroup v2, and a user `admin` with sudo. Needs root.
#
# Its second disk is mounted on /mnt, and has the key with which that user logs in.
set -euo pipefail
out=$(realpath -m "$1")
work=$(mktemp -d /var/tmp/skerry-stock-host.XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 0755 "$work"
root=$work/root

mmdebstrap --mode=root --variant=apt --dpkgopt=force-unsafe-io \
	--include=linux-image-cloud-amd64,systemd-sysv,udev,dbus,libpam-systemd,openssh-server,sudo \
	--include=ca-certificates,e2fsprogs,procps,python3-pip,python3-venv \
	--customize-hook='chroot "$1" useradd --create-home --shell /bin/bash admin' \
	--customize-hook='chroot "$1" systemctl enable systemd-networkd' \
	trixie "$root"

echo stock >"$root/etc/hostname"
echo '127.0.0.1 localhost stock' >"$root/etc/hosts"
echo 'nameserver 127.0.0.1' >"$root/etc/resolv.conf"
printf '/dev/vda / ext4 defaults 0 1\n/dev/vdb /mnt erofs ro 0 0\n' >"$root/etc/fstab"
printf '[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n' >"$root/etc/systemd/network/lab.network"
echo 'admin ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/admin"
echo 'AuthorizedKeysFile /mnt/key.pub' >"$root/etc/ssh/sshd_config.d/lab.conf"
rm -f "$root"/etc/apt/apt.conf.d/99mmdebstrap "$root"/etc/dpkg/dpkg.cfg.d/99mmdebstrap

mkdir -p "$out"
cp -L "$root/vmlinuz" "$root/initrd.img" "$out"
mkfs.ext4 -q -d "$root" "$out/root.ext4" 24G
