#!/usr/bin/env bash
# Builds runsc, and the helpers that it expects beside it, into the directory
# given. The version is the one that go.mod in this folder pins.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")"
export GOTOOLCHAIN="go$(awk '$1 == "go" { print $2 }' go.mod)" CGO_ENABLED=0

mkdir -p "$out/gvisor-bin"
go build -trimpath -o "$out/runsc" gvisor.dev/gvisor/runsc
go build -trimpath -o "$out/gvisor-bin/gvisor_sentry" gvisor.dev/gvisor/runsc/cmd/sentry

src=$(go list -m -f '{{.Dir}}' gvisor.dev/gvisor)
helper() {
	gcc -O2 -static -nostdlib -ffreestanding -fno-builtin -fno-stack-protector \
		-o "$out/gvisor-bin/$1" "$src/runsc/$2"/*.c
}
helper gvisor-sentry-prewarmer prewarmer
helper runsc-fd-parking fdparking
helper gvisor-proc-umounter procumounter

install -m 0644 "$src/LICENSE" "$out/LICENSE"
go list -m -f '{{.Version}}' gvisor.dev/gvisor >"$out/VERSION"
