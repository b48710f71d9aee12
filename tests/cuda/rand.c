// The mean of many normal numbers around 42 rounds to 42.
#include <cuda_runtime.h>
#include <curand.h>

enum { COUNT = 4096 };

int run(void) {
  float host[COUNT], sum = 0, *data;
  curandGenerator_t generator;
  if (cudaMalloc((void **)&data, sizeof host) || curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT)) return -1;
  if (curandGenerateNormal(generator, data, COUNT, 42, 1) || cudaMemcpy(host, data, sizeof host, cudaMemcpyDefault)) return -2;
  for (int i = 0; i < COUNT; i++) sum += host[i];
  return (int)(sum / COUNT + 0.5f);
}
