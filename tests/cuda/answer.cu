// A kernel that calls a function of another file. It computes 42.
#include "report.h"

extern __device__ int twice(int);

#ifndef START
#define START 21
#endif

extern "C" __global__ void answer(int *out) { *out = twice(START); }

extern "C" int run() {
  int *out = device_int();
  answer<<<1, 1>>>(out);
  return result(out);
}
