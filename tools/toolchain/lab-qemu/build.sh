#!/usr/bin/env bash
# Builds the KVM lab's QEMU from Debian 12's source, into the directory given. It has only the
# devices that the lab uses, and takes its firmware from the host's QEMU.
set -euo pipefail
out=$(realpath -m "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 0755 "$work"
cd "$work"

# apt gets lists of its own, so that the host's stay as they are.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bookworm main" >sources.list
mkdir -p lists/partial
apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
	-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache")
"${apt[@]}" update
"${apt[@]}" source qemu
cd qemu-*/

# add_after FILE TEXT LINE puts LINE after the one line of FILE that has TEXT.
add_after() {
	[ "$(grep -cF "$2" "$1")" = 1 ] || { echo "$1 has changed: it has no single line with $2" >&2 && exit 1; }
	sed -i "$(grep -nF "$2" "$1" | cut -d: -f1)a $3" "$1"
}

# QEMU delivers an interrupt that KVM injects, and leaves it marked as pending. If the emulator
# then stops for a timer, it delivers the interrupt again, even where the guest has masked it.
# The guest hangs or crashes.
add_after target/i386/tcg/sysemu/svm_helper.c 'do_interrupt_x86_hardirq(env, vector, 1);' \
	'cs->exception_index = -1;'

# The lab has one CPU, so a guest's kernel that spins for its other CPU would do so for a whole
# time slice. A real processor tells KVM of such a loop, and KVM then runs the other CPU.
add_after target/i386/tcg/misc_helper.c 'cpu_svm_check_intercept_param(env, SVM_EXIT_PAUSE, 0, GETPC());' \
	'if ((env->hflags & HF_GUEST_MASK) && !(env->hflags & HF_CPL_MASK)) cpu_vmexit(env, SVM_EXIT_PAUSE, 0, GETPC());'

printf 'CONFIG_%s=y\n' Q35 VIRTIO_PCI VIRTIO_BLK VIRTIO_NET VIRTIO_RNG HPET >configs/devices/x86_64-softmmu/lab.mak
./configure --target-list=x86_64-softmmu --without-default-features --without-default-devices \
	--with-devices-x86_64=lab --enable-tcg --enable-slirp --enable-fdt=system --disable-install-blobs --disable-werror \
	--disable-debug-info --disable-qom-cast-debug --firmwarepath=/usr/share/qemu:/usr/share/seabios
ninja -C build qemu-system-x86_64
install -D build/qemu-system-x86_64 "$out/qemu-system-x86_64"
