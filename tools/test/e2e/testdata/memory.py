"""The guest's half of TestMemoryAgainstModel, which chooses the operations and knows the answers.

`memory.py start` leaves process 0 running. `memory.py REQUEST...` sends each request,
"PROCESS OPERATION ARGUMENT...", to its process, and prints a line for each reply.
"""

import ctypes
import hashlib
import mmap
import os
import signal
import socket
import sys
import threading
import time
import zlib

PAGE = 4096
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
MAP_FIXED = 0x10
MREMAP_MAYMOVE, MREMAP_FIXED = 1, 2
PRIVATE_ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
# A thread of a sandbox that is left alone stops by itself.
MAX_STEPS = 200_000

libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = libc.mremap.restype = ctypes.c_long


def call(function, *arguments):
    result = function(*map(ctypes.c_long, arguments))
    if result == -1:
        raise OSError(ctypes.get_errno(), function.__name__)
    return result


def content(seed, size):
    """Returns zeros for the seed 0."""
    return hashlib.shake_128(str(seed).encode()).digest(size) if seed else bytes(size)


def checksums(data):
    return " ".join(str(zlib.crc32(data[at : at + PAGE])) for at in range(0, len(data), PAGE))


def address_of(process):
    return f"\0memory-{process}"


def listen(process):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address_of(process))
    listener.listen()
    return listener


class Counter(threading.Thread):
    """Adds one to a word of each page in turn, so that a lost write shows for good."""

    def __init__(self, memory, word):
        super().__init__()
        self.words, self.word = memory.cast("Q"), word
        self.steps, self.stopping = 0, False

    def run(self):
        pages = self.words.nbytes // PAGE
        while not self.stopping and self.steps < MAX_STEPS:
            at = self.steps % pages * (PAGE // 8) + self.word
            self.words[at] = (self.words[at] + 1) % 2**64
            self.steps += 1
            if self.steps % 50 == 0:
                time.sleep(0.001)


class Process:
    """Each method after serve is an operation."""

    def __init__(self):
        self.listener = listen(0)
        self.addresses = {}
        self.counters = {}

    def view(self, mapping, offset, size):
        array = (ctypes.c_char * size).from_address(self.addresses[mapping] + offset)
        return memoryview(array).cast("B")

    def serve(self):
        while self.listener:
            connection, _ = self.listener.accept()
            with connection, connection.makefile() as requests:
                operation, *words = requests.readline().split()
                arguments = [int(word) if word.isdigit() else word for word in words]
                pid = os.getpid()
                try:
                    reply = getattr(self, operation)(*arguments)
                except OSError as error:
                    reply = repr(error)
                if os.getpid() == pid:
                    connection.sendall(f"{'ok' if reply is None else reply}\n".encode())

    def fork(self, child):
        listener = listen(child)
        if os.fork() == 0:
            listener, self.listener = self.listener, listener
        listener.close()

    def exit(self):
        self.listener = None

    def map(self, mapping, size, flags):
        self.addresses[mapping] = call(libc.mmap, 0, size, READ_WRITE, flags, -1, 0)

    def map_file(self, mapping, size, flags, path):
        with open(path, "r+b") as file:
            self.addresses[mapping] = call(libc.mmap, 0, size, READ_WRITE, flags, file.fileno(), 0)

    def unmap(self, mapping, size):
        call(libc.munmap, self.addresses.pop(mapping), size)

    def replace(self, mapping, offset, size):
        at = self.addresses[mapping] + offset
        call(libc.mmap, at, size, READ_WRITE, PRIVATE_ANONYMOUS | MAP_FIXED, -1, 0)

    def resize(self, mapping, size, new_size):
        at = self.addresses[mapping]
        self.addresses[mapping] = call(libc.mremap, at, size, new_size, MREMAP_MAYMOVE)

    def move(self, mapping, size, new_size):
        to = call(libc.mmap, 0, new_size, 0, PRIVATE_ANONYMOUS, -1, 0)
        at, flags = self.addresses[mapping], MREMAP_MAYMOVE | MREMAP_FIXED
        self.addresses[mapping] = call(libc.mremap, at, size, new_size, flags, to)

    def discard(self, mapping, offset, size):
        call(libc.madvise, self.addresses[mapping] + offset, size, mmap.MADV_DONTNEED)

    def protect(self, mapping, offset, size, protection):
        call(libc.mprotect, self.addresses[mapping] + offset, size, protection)

    def write(self, mapping, offset, size, seed):
        self.view(mapping, offset, size)[:] = content(seed, size)

    def kernel_write(self, mapping, offset, size, seed):
        with open(os.memfd_create("source") if seed else "/dev/zero", "r+b", 0) as file:
            file.write(content(seed, size))
            file.seek(0)
            read = file.readinto(self.view(mapping, offset, size))
        return None if read == size else f"read {read} bytes"

    def read(self, mapping, offset, size):
        return checksums(self.view(mapping, offset, size))

    def kernel_read(self, mapping, offset, size):
        with open(os.memfd_create("sink"), "r+b", 0) as file:
            file.write(self.view(mapping, offset, size))
            file.seek(0)
            return checksums(file.readall())

    def start_counter(self, mapping, size, word):
        self.counters[word] = Counter(self.view(mapping, 0, size), word)
        self.counters[word].start()

    def stop_counter(self, word):
        counter = self.counters.pop(word)
        counter.stopping = True
        counter.join()
        return counter.steps

    def write_file(self, path, offset, size, seed):
        with open(os.open(path, os.O_RDWR | os.O_CREAT), "r+b") as file:
            file.seek(offset)
            file.write(content(seed, size))

    def read_file(self, path, offset, size):
        with open(path, "rb") as file:
            file.seek(offset)
            return checksums(file.read(size))

    def file_size(self, path):
        return os.path.getsize(path)

    def truncate(self, path, size):
        os.truncate(path, size)

    def delete(self, path):
        os.unlink(path)


def start():
    process = Process()
    if os.fork() != 0:
        return
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    log = os.open("memory.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    process.serve()


def send(request):
    process, operation = request.split(maxsplit=1)
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as replies:
        connection.connect(address_of(process))
        connection.sendall(f"{operation}\n".encode())
        print(replies.readline().strip() or "the process has died", flush=True)


if sys.argv[1:] == ["start"]:
    start()
else:
    for argument in sys.argv[1:]:
        send(argument)
