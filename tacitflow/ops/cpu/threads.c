// Whether the kernels were built with OpenMP.
long has_threads(void) {
#ifdef _OPENMP
    return 1;
#else
    return 0;
#endif
}
