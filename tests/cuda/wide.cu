// A kernel that fits its block of 1024 threads only under a register limit. It computes 42.
#include "report.h"

constexpr int THREADS = 1024, VALUES = 80;

extern "C" __global__ void wide(int *data, int rounds) {
  int values[VALUES];
#pragma unroll
  for (int i = 0; i < VALUES; i++) values[i] = data[i * THREADS + threadIdx.x];
  for (int round = 0; round < rounds; round++) {
#pragma unroll
    for (int i = 0; i < VALUES; i++) values[i] = values[i] * values[(i + 1) % VALUES] + 42;
  }
#pragma unroll
  for (int i = 0; i < VALUES; i++) data[i * THREADS + threadIdx.x] = values[i];
}

extern "C" int run() {
  int *data;
  must(cudaMalloc(&data, THREADS * VALUES * sizeof *data));
  must(cudaMemset(data, 0, THREADS * VALUES * sizeof *data));
  wide<<<1, THREADS>>>(data, 1);
  return result(data);
}
