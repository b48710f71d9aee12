// A module that needs no other. It computes 7.
#include "report.h"

extern "C" __global__ void seven(int *out) { *out = 7; }

extern "C" int run_seven() {
  int *out = device_int();
  seven<<<1, 1>>>(out);
  return result(out);
}
