// The Cholesky factor of ((36 42) (42 98)) is ((6 0) (7 7)), whose determinant is 42.
#include <cuda_runtime.h>
#include <cusolverDn.h>

int run(void) {
  float host[] = {36, 42, 42, 98}, *matrix, *work;
  int size, *status;
  cusolverDnHandle_t handle;
  if (cudaMalloc((void **)&matrix, sizeof host) || cudaMemcpy(matrix, host, sizeof host, cudaMemcpyDefault)) return -1;
  if (cusolverDnCreate(&handle) || cusolverDnSpotrf_bufferSize(handle, CUBLAS_FILL_MODE_LOWER, 2, matrix, 2, &size)) return -2;
  if (cudaMalloc((void **)&work, (size + 1) * sizeof *work) || cudaMalloc((void **)&status, sizeof *status)) return -3;
  if (cusolverDnSpotrf(handle, CUBLAS_FILL_MODE_LOWER, 2, matrix, 2, work, size, status)) return -4;
  return cudaMemcpy(host, matrix, sizeof host, cudaMemcpyDefault) ? -5 : (int)(host[0] * host[3] + 0.5f);
}
