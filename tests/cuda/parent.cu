// Dynamic parallelism, which needs libcudadevrt's module. It computes 42, or 7 with -DSEVEN.
#include "report.h"

#ifdef SEVEN
#define child child_seven
#define parent parent_seven
#define run run_seven
#define VALUE 7
#else
#define VALUE 42
#endif

extern "C" __global__ void child(int *out) { *out = VALUE; }
extern "C" __global__ void parent(int *out) { child<<<1, 1>>>(out); }

extern "C" int run() {
  int *out = device_int();
  parent<<<1, 1>>>(out);
  return result(out);
}
