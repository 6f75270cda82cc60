// The kernels take `long` for 64 bits, and on Windows it has 32. A build for Windows reads this before each C file.
#include <immintrin.h>
#include <math.h>
#include <string.h>

#define long long long
