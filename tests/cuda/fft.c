// The first coefficient of a transform is the sum of its input: 42.
#include <cuda_runtime.h>
#include <cufft.h>

int run(void) {
  cufftComplex host[8] = {{0}}, *data;
  cufftHandle plan;
  for (int i = 0; i < 7; i++) host[i].x = 6;
  if (cudaMalloc((void **)&data, sizeof host) || cudaMemcpy(data, host, sizeof host, cudaMemcpyDefault)) return -1;
  if (cufftPlan1d(&plan, 8, CUFFT_C2C, 1) || cufftExecC2C(plan, data, data, CUFFT_FORWARD)) return -2;
  return cudaMemcpy(host, data, sizeof host, cudaMemcpyDefault) ? -3 : (int)(host[0].x + 0.5f);
}
