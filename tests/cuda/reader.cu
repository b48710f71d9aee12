// A kernel that reads variables of another file, one of which the host sets. It computes 42.
#include "report.h"

extern __device__ int base;
extern __constant__ int bonus;

extern "C" __global__ void reader(int *out) { *out = base + bonus; }

extern "C" int run() {
  int two = 2, *out = device_int();
  must(cudaMemcpyToSymbol(bonus, &two, sizeof two));
  reader<<<1, 1>>>(out);
  return result(out);
}
