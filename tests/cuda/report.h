// Each test program prints one number that a kernel computed, or the error that stopped it.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>

static inline void must(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::printf("error: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

static inline int *device_int() {
  int *pointer;
  must(cudaMalloc(&pointer, sizeof *pointer));
  must(cudaMemset(pointer, 0, sizeof *pointer));
  return pointer;
}

static inline int result(const int *pointer) {
  int value;
  must(cudaGetLastError());
  must(cudaMemcpy(&value, pointer, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}
