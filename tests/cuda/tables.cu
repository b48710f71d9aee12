// One table for each way of reaching a table. Bit N of WAYS turns way N on, and the table of a way
// that is off is unread. The program prints all that it reads.
#include <cassert>
#include <cstdio>
#include <dlfcn.h>

#define WAY(n) (WAYS >> n & 1)
#define SIZE(n) (1024 + 37 * n)
#define VALUES(n) {n + 1, n * 3 + 2, n * 5 + 3, 0x6c6261u + n, n * 7 + 5, n * 11 + 6, n * 13 + 7, n * 17 + 8}
#define TABLE(n) __device__ unsigned table##n[SIZE(n)] = VALUES(n);

TABLE(0) TABLE(1) TABLE(2) TABLE(3) TABLE(4) TABLE(5) TABLE(6) TABLE(7) TABLE(8) TABLE(9)
TABLE(10) TABLE(11) TABLE(12) TABLE(13) TABLE(14) TABLE(15)
static __device__ unsigned table16[SIZE(16)] = VALUES(16);
namespace space { __device__ __align__(256) unsigned table17[SIZE(17)] = VALUES(17); }
__device__ unsigned char odd[1027] = {9};
__managed__ unsigned managed[1024] = {77, 78};

#if WAY(1)
__device__ unsigned *pointer = table1 + 2;
#endif
#if WAY(2)
__constant__ unsigned *constant_pointer = table2;
#endif
#if WAY(4)
__device__ __noinline__ unsigned called(int at) { return table4[at]; }
__device__ unsigned (*function)(int) = called;
#endif
#if WAY(14)
struct Base { __device__ virtual unsigned at(int) { return 0; } };
struct Derived : Base { __device__ unsigned at(int index) override { return table14[index]; } };
#endif
#if WAY(8)
const void *volatile shadows[] = {table8};
#endif

__device__ __noinline__ unsigned passed(const unsigned *table, int at) { return table[at]; }

__global__ void reads(unsigned *out, int at, const unsigned *given) {
  assert(at < 8);
  out[20] = given ? given[at] : 0;
  out[21] = odd[at - 1];
#if WAY(0)
  out[0] = table0[at];
#endif
#if WAY(1)
  out[1] = pointer[at];
#endif
#if WAY(2)
  out[2] = constant_pointer[at];
#endif
#if WAY(3)
  out[3] = passed(table3, at) + passed(out, 21);
#endif
#if WAY(4)
  out[4] = function(at);
#endif
#if WAY(5)
  asm("ld.global.u32 %0, [table5+8];" : "=r"(out[5]));
#endif
#if WAY(10)
  out[10] = table10[4] + (table10 + SIZE(10))[-at];
#endif
#if WAY(11)
  atomicAdd(&table11[at], 100);
  out[11] = atomicOr(&table11[at], 0);
#endif
#if WAY(12)
  printf("%s\n", reinterpret_cast<const char *>(table12 + 3));
#endif
#if WAY(13) && __CUDA_ARCH__ >= 900
  out[13] = table13[at];
#endif
#if WAY(14)
  Base base;
  Derived derived;
  Base *volatile chosen = at ? &derived : &base;
  out[14] = chosen->at(at);
#endif
#if WAY(15)
  out[15] = (at > 3 ? out : table15)[at];
#endif
#if WAY(16)
  out[16] = __ldg(table16 + at);
#endif
#if WAY(17)
  out[17] = space::table17[at] + reinterpret_cast<size_t>(space::table17 + at) % 256;
#endif
}

template <typename... Arguments> static int driver(const char *name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(arguments...);
}

int main() {
  unsigned *out, values[22] = {};
  void *given = nullptr;
  cudaMalloc(&out, sizeof values);
  cudaMemset(out, 0, sizeof values);
#if WAY(7)
  cudaGetSymbolAddress(&given, table7);
#endif
  reads<<<1, 1>>>(out, 1, static_cast<unsigned *>(given));
  cudaMemcpy(values, out, sizeof values, cudaMemcpyDeviceToHost);
#if WAY(6)
  cudaMemcpyFromSymbol(&values[6], table6, 4, 8);
#endif
#if WAY(8)
  cudaMemcpyFromSymbol(&values[8], static_cast<const void *>(shadows[0]), 4, 4);
#endif
#if WAY(9)
  cudaFunction_t kernel;
  void *module, *address;
  cudaGetFuncBySymbol(&kernel, reinterpret_cast<const void *>(reads));
  if (driver("cuFuncGetModule", &module, kernel) || driver("cuModuleGetGlobal_v2", &address, nullptr, module, "table9")) return 2;
  cudaMemcpy(&values[9], address, 4, cudaMemcpyDeviceToHost);
#endif
  if (cudaDeviceSynchronize() != cudaSuccess || cudaGetLastError() != cudaSuccess) return 1;
  for (unsigned value : values) printf("%u ", value);
  printf("%u\n", managed[1]);
}
