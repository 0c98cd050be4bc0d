"""Runs kernels on the first GPU through the driver's own API, and prints what it finds as JSON.

compute   checks a kernel's result, and times the driver
fill      writes a pattern over all of the GPU's memory, and keeps that until it is killed
search    counts the pattern in all the memory that it can get
"""

from __future__ import annotations

import array
import ctypes
import json
import signal
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

MULTIPLIER, INCREMENT, MODULUS = 1664525, 1013904223, 2**32
PATTERN = 0x5CE221E5
BLOCK = 256
CHUNK_WORDS = 16 << 20
OUT_OF_MEMORY = 2

# Each kernel has one thread for each word. advance takes its word through some rounds of a
# linear congruential generator, and count adds one to a total if its word is the pattern.
PTX = f"""
.version 7.0
.target sm_70
.address_size 64

.visible .entry advance(.param .u64 words, .param .u32 rounds) {{
    .reg .pred more;
    .reg .u32 block, thread, index, left, value;
    .reg .u64 address;
    ld.param.u64 address, [words];
    ld.param.u32 left, [rounds];
    cvta.to.global.u64 address, address;
    mov.u32 block, %ctaid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 index, block, {BLOCK}, thread;
    mad.wide.u32 address, index, 4, address;
    ld.global.u32 value, [address];
again:
    mad.lo.u32 value, value, {MULTIPLIER}, {INCREMENT};
    sub.u32 left, left, 1;
    setp.ne.u32 more, left, 0;
    @more bra again;
    st.global.u32 [address], value;
    ret;
}}

.visible .entry count(.param .u64 words, .param .u64 total) {{
    .reg .pred found;
    .reg .u32 block, thread, index, value;
    .reg .u64 address, sum;
    ld.param.u64 address, [words];
    ld.param.u64 sum, [total];
    cvta.to.global.u64 address, address;
    cvta.to.global.u64 sum, sum;
    mov.u32 block, %ctaid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 index, block, {BLOCK}, thread;
    mad.wide.u32 address, index, 4, address;
    ld.global.u32 value, [address];
    setp.eq.u32 found, value, {PATTERN};
    @found red.global.add.u64 [sum], 1;
    ret;
}}
"""


class DriverError(Exception):
    def __init__(self, call: str, code: int) -> None:
        super().__init__(f"{call} returned CUDA error {code}")
        self.code = code


class GPU:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        device, context, self.module = ctypes.c_int(), c_void_p(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(device), 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuModuleLoadData", byref(self.module), PTX.encode())
        self.kernels = {"advance": c_void_p(), "count": c_void_p()}
        for name, kernel in self.kernels.items():
            self.call("cuModuleGetFunction", byref(kernel), self.module, name.encode())

    def call(self, name: str, *args: object) -> None:
        code = getattr(self.driver, name)(*args)
        if code != 0:
            raise DriverError(name, code)

    def allocate(self, words: int) -> c_uint64:
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(4 * words))
        return address

    def allocate_all(self) -> list[c_uint64]:
        chunks: list[c_uint64] = []
        try:
            while True:
                chunks.append(self.allocate(CHUNK_WORDS))
        except DriverError as error:
            if error.code != OUT_OF_MEMORY or len(chunks) < 2:
                raise
        self.call("cuMemFree_v2", chunks.pop())  # a launch may need some
        return chunks

    def run(self, kernel: str, words: int, *args: c_uint32 | c_uint64) -> None:
        pointers = (c_void_p * len(args))(*map(ctypes.addressof, args))
        self.call(
            "cuLaunchKernel",
            self.kernels[kernel],
            words // BLOCK,
            1,
            1,
            BLOCK,
            1,
            1,
            0,
            None,
            pointers,
            None,
        )
        self.call("cuCtxSynchronize")

    def write(self, address: c_uint64, words: array.array[int]) -> None:
        self.call(
            "cuMemcpyHtoD_v2", address, c_void_p(words.buffer_info()[0]), c_size_t(4 * len(words))
        )

    def read(self, address: c_uint64, count: int) -> array.array[int]:
        words = array.array("I", bytes(4 * count))
        self.call("cuMemcpyDtoH_v2", c_void_p(words.buffer_info()[0]), address, c_size_t(4 * count))
        return words


def median_ms(work: Callable[[], object], times: int) -> float:
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        taken.append(1000 * (time.perf_counter() - began))
    return sorted(taken)[times // 2]


def compute() -> dict[str, float]:
    began = time.perf_counter()
    gpu = GPU()
    start_ms = 1000 * (time.perf_counter() - began)

    count, rounds = 1 << 20, 100_000
    address = gpu.allocate(CHUNK_WORDS)
    gpu.write(address, array.array("I", range(count)))
    gpu.run("advance", count, address, c_uint32(rounds))
    factor, offset = 1, 0  # all the rounds as one
    for _ in range(rounds):
        factor, offset = factor * MULTIPLIER % MODULUS, (offset * MULTIPLIER + INCREMENT) % MODULUS
    for index, word in enumerate(gpu.read(address, count)):
        if word != (factor * index + offset) % MODULUS:
            sys.exit(f"word {index} of the kernel's result is wrong: {word}")

    chunk = array.array("I", bytes(4 * CHUNK_WORDS))
    return {
        "start CUDA and compile": start_ms,
        "a long kernel": median_ms(
            lambda: gpu.run("advance", count, address, c_uint32(rounds)), 11
        ),
        "a launch and its wait": median_ms(
            lambda: gpu.run("advance", BLOCK, address, c_uint32(1)), 1001
        ),
        "copy 64 MiB to the GPU": median_ms(lambda: gpu.write(address, chunk), 11),
    }


def search(fill_first: bool) -> dict[str, int]:
    gpu = GPU()
    total = gpu.allocate(2)
    gpu.write(total, array.array("I", [0, 0]))
    chunks = gpu.allocate_all()
    for chunk in chunks:
        if fill_first:
            gpu.call("cuMemsetD32_v2", chunk, c_uint32(PATTERN), c_size_t(CHUNK_WORDS))
        gpu.run("count", CHUNK_WORDS, chunk, total)
    low, high = gpu.read(total, 2)
    return {"words": len(chunks) * CHUNK_WORDS, "found": high << 32 | low}


if __name__ == "__main__":
    (task,) = sys.argv[1:]
    print(json.dumps(compute() if task == "compute" else search(task == "fill")), flush=True)
    if task == "fill":
        signal.pause()
