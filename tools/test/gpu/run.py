"""Tests Skerry on a real GPU, with the kit that build.sh has made. See docs/gpus.md.

Usage: run.py KIT. Without one, it only checks that this host is fit for the test.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

KERNELS = Path(__file__).with_name("kernels.py").read_text()
# A step gets this many seconds.
LIMIT = 120


def require(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(f"test-gpu FAILED: {problem}")


def attempt(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, check=False, input="", capture_output=True, text=True, timeout=LIMIT
    )


def output_of(*command: str) -> str:
    result = attempt(*command)
    shown = " ".join("kernels.py" if word == KERNELS else word for word in command)
    require(
        result.returncode == 0,
        f"`{shown}` exited with {result.returncode}:\n{result.stdout}{result.stderr}",
    )
    return result.stdout.strip()


def check_host() -> str:
    """Returns the UUID of the GPU to use."""
    require(shutil.which("nvidia-smi"), "it needs an NVIDIA GPU, and this host has no nvidia-smi")
    uuids = output_of("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader").split()
    require(uuids, "it needs an NVIDIA GPU, and nvidia-smi finds none")
    require(os.geteuid() == 0, "sandboxes need root")
    return uuids[0]


def examine_host(uuid: str) -> None:
    doctor = attempt("skerry", "doctor", "--json", f"--gpus={uuid}")
    require(doctor.stdout, doctor.stderr)
    for finding in json.loads(doctor.stdout)["checks"]:
        if finding["check"] != "isolates":  # which the kit leaves out
            text = f"{finding['check']}: {finding['detail']}"
            require(finding["ok"], f"{text}; {finding.get('fix')}")
            print(f"ok: {text}")


@contextlib.contextmanager
def deployment(directory: Path, uuid: str) -> Iterator[None]:
    flags = ["--regions=1", "--schedulers=1", "--pool=0", "--listen=127.0.0.1:0", f"--gpus={uuid}"]
    with subprocess.Popen(["skerry", "dev", f"--dir={directory}", *flags]) as world:
        try:
            deadline = time.monotonic() + LIMIT
            while not (directory / "env").exists():
                require(
                    world.poll() is None and time.monotonic() < deadline,
                    "`skerry dev` did not get ready",
                )
                time.sleep(0.1)
            for line in (directory / "env").read_text().splitlines():
                name, _, value = line.removeprefix("export ").partition("=")
                os.environ[name] = value
            yield
        except BaseException:
            for log in directory.glob("logs/*node*"):
                print(f"The end of {log.name}:\n{log.read_text()[-3000:]}", file=sys.stderr)
            raise
        finally:
            world.terminate()


def create(gpus: int) -> str:
    return output_of(
        "skerry", "sandbox", "create", "--template=base", "--timeout=10m", f"--gpus={gpus}"
    )


def inside(sandbox: str, *command: str) -> list[str]:
    return ["skerry", "sandbox", "exec", "--user=root", f"--timeout={LIMIT}s", sandbox, *command]


def check_computing(sandbox: str, uuid: str, on_host: dict[str, float]) -> None:
    print(output_of(*inside(sandbox, "nvidia-smi")))
    seen = output_of(*inside(sandbox, "nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"))
    require(seen == uuid, f"the sandbox sees {seen}, and should see only {uuid}")
    in_sandbox = json.loads(output_of(*inside(sandbox, "python3", "-c", KERNELS, "compute")))
    print(f"ok: the kernel's result is right\n\n{'ms':<26}{'host':>10}{'sandbox':>10}")
    for name, host_ms in on_host.items():
        print(f"{name:<26}{host_ms:>10.3f}{in_sandbox[name]:>10.3f}")
    print()


def check_another_sees_none() -> None:
    script = """
        for file in /dev/nvidia* /proc/driver/nvidia /usr/local/nvidia; do [ -e $file ] && echo $file; done
        for minor in 255 0 1 2 3 4 5 6 7; do
            mknod /dev/made$minor c 195 $minor && true </dev/made$minor && echo opened $minor
        done 2>/dev/null
        echo nothing else"""
    seen = output_of(*inside(create(0), "sh", "-c", script))
    require(seen == "nothing else", f"a sandbox without GPUs has {seen}")
    second = attempt("skerry", "sandbox", "create", "--gpus=1")
    require(
        "GPUs are taken" in second.stderr, f"a second create got {second.stdout}{second.stderr}"
    )
    print("ok: another sandbox sees no device, and cannot have the GPU")


def check_memory_is_cleared(sandbox: str) -> None:
    command = inside(sandbox, "python3", "-c", KERNELS, "fill")
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as fill:
        assert fill.stdout
        line = fill.stdout.readline()
        output_of("skerry", "sandbox", "kill", sandbox)
        require(
            line.startswith(b"{"),
            f"filling the GPU's memory: {(line + fill.stdout.read()).decode()}",
        )
    filled = json.loads(line)
    require(
        filled["found"] == filled["words"], f"the search misses a pattern that is there: {filled}"
    )
    left = json.loads(output_of(*inside(create(1), "python3", "-c", KERNELS, "search")))
    require(
        left["found"] == 0,
        f"the next sandbox found {left['found']} words that the last had written",
    )
    print(
        f"ok: the next sandbox found none of {filled['words'] >> 18} MiB written, in {left['words'] >> 18} MiB"
    )


def test(kit: str, uuid: str, work: Path) -> None:
    with tarfile.open(kit) as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(work)
    for name in list(os.environ):
        if name.startswith(("SKERRY_", "E2B_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ.update(
        PATH=f"{work}/bin:{os.environ['PATH']}", SKERRY_CONFIG=os.devnull, CUDA_VISIBLE_DEVICES=uuid
    )
    print(output_of("skerry", "version"))
    examine_host(uuid)

    os.environ["CUDA_CACHE_DISABLE"] = "1"  # a new sandbox has no compiled kernels either
    on_host = json.loads(output_of(sys.executable, "-c", KERNELS, "compute"))
    with deployment(work / "world", uuid):
        began = time.monotonic()
        sandbox = create(1)
        print(f"ok: a sandbox with a GPU was created in {time.monotonic() - began:.1f} s")
        check_computing(sandbox, uuid, on_host)
        check_another_sees_none()
        check_memory_is_cleared(sandbox)
    print("test-gpu PASSED")


if __name__ == "__main__":
    gpu = check_host()
    for path in sys.argv[1:]:
        require(
            Path(path).exists(),
            f"{path} is missing; run `make gpu-kit` in a checkout that has Go, and bring it",
        )
        with tempfile.TemporaryDirectory(
            prefix="skerry-gpu-", dir=os.environ.get("TMPDIR", "/var/tmp")
        ) as scratch:
            test(path, gpu, Path(scratch))
