// An archive member that nothing uses, and that no device link could take.
extern __device__ int nowhere();

extern "C" __global__ void unused(int *out) { *out = nowhere(); }
