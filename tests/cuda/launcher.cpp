#include "report.h"

extern "C" void launched(int *);

extern "C" int run() {
  int *out = device_int();
  void *arguments[] = {&out};
  must(cudaLaunchKernel((const void *)launched, dim3(1), dim3(1), arguments, 0, nullptr));
  return result(out);
}
