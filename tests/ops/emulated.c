// Runs the kernel calls that emulated.py sends. Each block of memory ends at a page that may not be touched.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define EIGHT(each) each, each, each, each, each, each, each, each
#define FROM(values, n) values[n], values[n + 1], values[n + 2], values[n + 3]

// Whole numbers and floats go in registers of their own, so this one type serves for every kernel.
typedef long (*Kernel)(EIGHT(long), EIGHT(long), EIGHT(long), EIGHT(float));

static void receive(void *to, long bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) exit(0);
}

static long number(void) {
    long value;
    receive(&value, sizeof value);
    return value;
}

int main(int given, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_NOW);
    if (!library) return fputs(dlerror(), stderr), 1;
    for (long page = getpagesize();;) {
        long count = number(), sizes[count], rooms[count];
        char *blocks[count];  // the name, the whole numbers, the floats, and then what they point to
        for (long i = 0; i < count; i++) {
            sizes[i] = number(), rooms[i] = (sizes[i] / page + 1) * page;
            char *start = mmap(0, rooms[i] + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            mprotect(start + rooms[i], page, PROT_NONE);
            receive(blocks[i] = start + rooms[i] - sizes[i], sizes[i]);
        }
        for (long pointers = number(); pointers; pointers--) {
            long pointer[4];  // its block and its place there, and the same of its target
            receive(pointer, sizeof pointer);
            *(char **)(blocks[pointer[0]] + pointer[1]) = blocks[pointer[2]] + pointer[3];
        }
        long *n = (long *)blocks[1];
        float *f = (float *)blocks[2];
        long result = ((Kernel)dlsym(library, blocks[0]))(FROM(n, 0), FROM(n, 4), FROM(n, 8), FROM(n, 12), FROM(n, 16),
                                                          FROM(n, 20), FROM(f, 0), FROM(f, 4));
        fwrite(&result, sizeof result, 1, stdout);
        for (long i = 0; i < count; i++) {
            fwrite(blocks[i], 1, sizes[i], stdout);
            munmap(blocks[i] + sizes[i] - rooms[i], rooms[i] + page);
        }
        fflush(stdout);
    }
}
