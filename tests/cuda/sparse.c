// The sparse row (2 0 3) times (6 99 10) is 42.
#include <cuda_runtime.h>
#include <cusparse.h>

static void *on_device(const void *host, size_t size) {
  void *data = 0;
  cudaMalloc(&data, size);
  cudaMemcpy(data, host, size, cudaMemcpyDefault);
  return data;
}

int run(void) {
  int rows[] = {0, 2}, columns[] = {0, 2};
  float values[] = {2, 3}, dense[] = {6, 99, 10}, one = 1, zero = 0, product;
  void *out = on_device(&zero, sizeof zero), *work;
  size_t size;
  cusparseHandle_t handle;
  cusparseSpMatDescr_t a;
  cusparseDnVecDescr_t x, y;
  cusparseOperation_t op = CUSPARSE_OPERATION_NON_TRANSPOSE;
  if (cusparseCreate(&handle) ||
      cusparseCreateCsr(&a, 1, 3, 2, on_device(rows, sizeof rows), on_device(columns, sizeof columns),
                        on_device(values, sizeof values), CUSPARSE_INDEX_32I, CUSPARSE_INDEX_32I,
                        CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F) ||
      cusparseCreateDnVec(&x, 3, on_device(dense, sizeof dense), CUDA_R_32F) ||
      cusparseCreateDnVec(&y, 1, out, CUDA_R_32F))
    return -1;
  if (cusparseSpMV_bufferSize(handle, op, &one, a, x, &zero, y, CUDA_R_32F, CUSPARSE_SPMV_ALG_DEFAULT, &size) ||
      cudaMalloc(&work, size + 1) ||
      cusparseSpMV(handle, op, &one, a, x, &zero, y, CUDA_R_32F, CUSPARSE_SPMV_ALG_DEFAULT, work))
    return -2;
  return cudaMemcpy(&product, out, sizeof product, cudaMemcpyDefault) ? -3 : (int)(product + 0.5f);
}
