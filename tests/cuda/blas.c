// (2 3) times (6 10) is 42.
#include <cublas_v2.h>
#include <cuda_runtime.h>

int run(void) {
  float host[] = {2, 3, 6, 10, 0}, one = 1, zero = 0, *data;
  cublasHandle_t handle;
  if (cudaMalloc((void **)&data, sizeof host) || cudaMemcpy(data, host, sizeof host, cudaMemcpyDefault)) return -1;
  if (cublasCreate(&handle)) return -2;
  if (cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 2, &one, data, 1, data + 2, 2, &zero, data + 4, 1)) return -3;
  return cudaMemcpy(host, data, sizeof host, cudaMemcpyDefault) ? -4 : (int)(host[4] + 0.5f);
}
