// A managed variable that both sides write. It computes 42.
#include "report.h"

extern __device__ int twice(int);
__managed__ int shared_value;

extern "C" __global__ void managed() { shared_value = twice(shared_value); }

extern "C" int run() {
  shared_value = 21;
  managed<<<1, 1>>>();
  must(cudaGetLastError());
  must(cudaDeviceSynchronize());
  return shared_value;
}
