"""The kernels, built for aarch64 and run in QEMU, in place of this machine's. `make aarch64` tests with them.

Each call is sent to emulated.c with all the memory that it points to, and that memory is then copied back.
"""

import ctypes
import struct
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
import torch

from tacitflow.ops.cpu import build, compiler

GCC = "aarch64-linux-gnu-gcc"
QEMU = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
BUILDS = {  # Debian has no cross build of LLVM's OpenMP
    "aarch64-gcc": ([GCC], compiler.Threads(("-fopenmp",))),
    "aarch64-clang": (["clang", "--target=aarch64-linux-gnu"], compiler.ONE_THREAD),
}


@contextmanager
def emulated(name, folder):
    (command, threads), program = BUILDS[name], folder / "emulated"
    library = compiler.built([*command, *compiler.FLAGS], threads)
    source = Path(__file__).with_suffix(".c")
    subprocess.run([GCC, source, "-o", program, "-Wl,--no-as-needed", "-fopenmp"], check=True)  # as torch brings it
    storages, data_ptr = {}, torch.Tensor.data_ptr

    def noted(tensor):
        storage = tensor.untyped_storage()
        storages[storage.data_ptr(), storage.nbytes()] = storage  # kept, so that no other takes its address
        return data_ptr(tensor)

    line, pipes = [*QEMU, program, library], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(line, **pipes) as process, pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "data_ptr", noted)
        patch.setattr(build, "_function", lambda name, given: partial(_call, process, storages, name, given))
        assert build.ask("padded_size", 1) == 4  # the floats of a NEON vector
        yield


def _call(process, storages, name, given, *values):
    floats = [value for value in values if isinstance(value, float)]
    others = [(kind, value) for kind, value in zip(given, values, strict=True) if not isinstance(value, float)]
    numbers = (ctypes.c_long * 24)()
    own = [ctypes.create_string_buffer(name.encode()), numbers, (ctypes.c_float * 8)(*floats)]
    own += [value for _, value in others if isinstance(value, ctypes.Array)]
    blocks, pointers = [(ctypes.addressof(each), ctypes.sizeof(each)) for each in own], []

    def point(block, place, address):
        target = next(each for each in (*blocks, *storages) if 0 <= address - each[0] < each[1])
        if target not in blocks:
            blocks.append(target)
        pointers.append((block, place, blocks.index(target), address - target[0]))

    for place, (kind, value) in enumerate(others):
        if isinstance(value, ctypes.Array):
            point(1, 8 * place, ctypes.addressof(value))
            for offset, address in _pointers_in(value):
                point(blocks.index((ctypes.addressof(value), ctypes.sizeof(value))), offset, address)
        elif isinstance(kind, torch.Tensor):
            point(1, 8 * place, value)
        else:
            numbers[place] = value or 0

    process.stdin.write(struct.pack("q", len(blocks)))
    for address, size in blocks:
        process.stdin.write(struct.pack("q", size) + ctypes.string_at(address, size))
    process.stdin.write(struct.pack("q", len(pointers)) + b"".join(struct.pack("4q", *each) for each in pointers))
    process.stdin.flush()
    result = process.stdout.read(8)
    assert result, f"{name} ended the emulator"
    for number, (address, size) in enumerate(blocks):
        content = process.stdout.read(size)
        if number >= len(own):
            ctypes.memmove(address, content, size)
    return struct.unpack("q", result)[0]


def _pointers_in(structures):
    for number, structure in enumerate(structures):
        for field, kind in structure._fields_:
            if kind is ctypes.c_void_p and (address := getattr(structure, field)):
                yield number * ctypes.sizeof(structure) + getattr(type(structure), field).offset, address
