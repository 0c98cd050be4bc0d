#!/usr/bin/env bash
# Usage: build.sh DIR [ARCH]
#
# Builds runsc, and the helpers that it expects beside it, into DIR.
# The version is the one that go.mod in this folder pins.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")"
export GOTOOLCHAIN="go$(awk '$1 == "go" { print $2 }' go.mod)" CGO_ENABLED=0
case ${2:-} in
"") cc=gcc ;;
amd64) export GOARCH=$2 && cc=x86_64-linux-gnu-gcc ;;
arm64) export GOARCH=$2 && cc=aarch64-linux-gnu-gcc ;;
esac

go mod download gvisor.dev/gvisor
src=$(go list -m -f '{{.Dir}}' gvisor.dev/gvisor)
version=$(go list -m -f '{{.Version}}' gvisor.dev/gvisor)

# NOTICE lists the patches for those who get the binaries.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp go.mod go.sum "$work"
go mod vendor -o "$work/vendor"
for file in patches/*.patch; do
	patch --directory="$work/vendor/gvisor.dev/gvisor" --strip=1 --fuzz=0 --batch --forward --silent <"$file"
done
# The module has the instances of gVisor's generic set, and not its template.
pgalloc=$work/vendor/gvisor.dev/gvisor/pkg/sentry/pgalloc
sed 's/memAcct/extent/g' "$pgalloc/memacct_set.go" >"$pgalloc/extent_set.go"

# This has to run on the target, so a build for another architecture does without.
fingerprint=
if [ -z "${2:-}" ]; then
	cp -r precompute "$work"
	fingerprint=$(go run -C "$work" -trimpath ./precompute vendor/gvisor.dev/gvisor/runsc/boot/filter/filter_precompiled.go)
fi

mkdir -p "$out/gvisor-bin"
go build -C "$work" -trimpath -o "$out/runsc" gvisor.dev/gvisor/runsc
go build -C "$work" -trimpath -ldflags "-X gvisor.dev/gvisor/pkg/state.linkedFingerprint=$fingerprint" \
	-o "$out/gvisor-bin/gvisor_sentry" gvisor.dev/gvisor/runsc/cmd/sentry

helper() {
	"$cc" -O2 -static -nostdlib -ffreestanding -fno-builtin -fno-stack-protector \
		-o "$out/gvisor-bin/$1" "$src/runsc/$2"/*.c
}
helper gvisor-sentry-prewarmer prewarmer
helper runsc-fd-parking fdparking
helper gvisor-proc-umounter procumounter

install -m 0644 "$src/LICENSE" NOTICE "$out"
echo "$version" >"$out/VERSION"
echo "This build can keep a snapshot's pages in layers." >"$out/LAYERS"
echo "This build saves every network namespace." >"$out/NETWORKS"
