// The kernel calls a function of another file, so it needs a device link.
#include <cstdio>
#include <cstdlib>

extern __device__ int twice(int);

extern "C" __global__ void answer(int *out) { *out = twice(21); }

static void must(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "error: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

extern "C" int compute() {
  int *out, value;
  must(cudaMalloc(&out, sizeof *out));
  answer<<<1, 1>>>(out);
  must(cudaGetLastError());
  must(cudaMemcpy(&value, out, sizeof value, cudaMemcpyDeviceToHost));
  must(cudaFree(out));
  return value;
}
