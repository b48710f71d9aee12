// Only device code needs this file, so no host link pulls it from an archive.
__device__ int twice(int x) { return 2 * x; }
