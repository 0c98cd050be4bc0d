#!/usr/bin/env bash
# Usage: build.sh DIR [ARCH]
#
# Puts the engines that run isolates into DIR, as their makers publish them: QuickJS as
# WebAssembly with its extensions, and Monty.
set -euo pipefail
out=$(realpath -m "$1") arch=${2:-$(uname -m)}
quickjs=3.11.1 monty=1.7.0
case $arch in
amd64 | x86_64) machine=x86_64 sum=e7636925b62abb56d411ca49c9be243858e2725c70658d8bd8bd87414901024a ;;
arm64 | aarch64) machine=aarch64 sum=061c3fc7a3a66726571b467c76aca4b0994b075332d6ce3915e6f79739df3580 ;;
*) echo "Monty has no build for $arch" >&2 && exit 1 ;;
esac
umask 022

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

npm pack --silent quickjs-wasi@$quickjs >/dev/null
python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.13 \
	--platform manylinux_2_28_$machine pydantic-monty-runtime==$monty
wheel=pydantic_monty_runtime-$monty-py3-none-manylinux_2_28_$machine.whl
sha256sum --check --quiet <<SUMS
4a1537d9ec4964f17fe672d8c911c8c5b9112da9af27bd879ceac61da0793264  quickjs-wasi-$quickjs.tgz
$sum  $wheel
SUMS
tar -xf quickjs-wasi-$quickjs.tgz
python3 -m zipfile --extract $wheel wheel

install -D -m 0644 -t "$out" package/quickjs.wasm
install -D -m 0644 -t "$out/extensions" package/extensions/*/*.so
install -m 0755 wheel/*.data/scripts/monty "$out"
install -m 0644 wheel/*.dist-info/sboms/*.json "$out/monty.cyclonedx.json"
cat >"$out/NOTICE" <<END
======== quickjs-wasi $quickjs

It is a build of QuickJS-NG (MIT; Fabrice Bellard, Charlie Gordon and its other authors) with wasi-libc
(MIT or Apache-2.0). Its extensions contain Ada (MIT or Apache-2.0) and Mbed TLS (Apache-2.0).

$(<package/LICENSE)

======== Monty $monty

monty.cyclonedx.json, in the image, lists the Rust crates that it contains, with their licences.

$(cat wheel/*.dist-info/licenses/LICENSE)
END
