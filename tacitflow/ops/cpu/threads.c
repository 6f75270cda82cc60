// The kernels' side of OpenMP.

// Whether the kernels were built with OpenMP.
long has_threads(void) {
#ifdef _OPENMP
    return 1;
#else
    return 0;
#endif
}

#ifdef __clang__
// A new Clang calls this after a dynamic loop. It has nothing to do on a CPU, and torch's OpenMP may be too old for it.
__attribute__((visibility("hidden"))) void __kmpc_dispatch_deinit(void *place, int thread) {}
#endif
