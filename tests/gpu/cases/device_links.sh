# Separate device links, device links with architectures for only some modules, and replaced ones.
# shellcheck shell=bash disable=SC2154

# An architecture whose machine code this GPU cannot run.
foreign=$((number < 90 ? 90 : 80))

# compile_for "ARCH..." NAME...: compiles NAME.cu, from here or from the shared sources, to machine code alone.
compile_for() {
  local name each flags=()
  for each in $1; do flags+=("-gencode=arch=compute_$each,code=sm_$each"); done
  for name in "${@:2}"; do
    if [ ! -f "$name.cu" ]; then cp "$sources/$name.cu" .; fi
    nvcc -dc -Xcompiler -fPIC -Xcudafe "--orig_src_path_name=/$name.cu" "${flags[@]}" "$name.cu"
  done
}

device_links() { [ "$(tail -1 log | grep -o device-linked | wc -l)" = "$1" ]; }

case_separate_device_links() {
  compile_for "$foreign $number" seven
  mends 49 g++ both.o answer.o twice.o seven.o -lcudart
  device_links 2
  mends 49 g++ both.o managed.o twice.o seven.o -lcudart_static
  mends 49 g++ both.o parent.o seven.o -lcudart
  cudald g++ -shared answer.o twice.o seven.o -lcudart -o libboth.so
  g++ both.o libboth.so -o app
  computes 49
}

case_separate_module_for_another_gpu() {
  compile_for "$foreign" seven
  mends 42 g++ main.o answer.o twice.o seven.o -lcudart
  device_links 2
  mends 42 nvcc "$arch" -pthread main.o answer.o twice.o seven.o
}

# The cubin for this GPU lacks a kernel and a variable that the program registers.
case_separate_architectures_in_one_device_link() {
  cat >other.cu <<'SOURCE'
extern __device__ int twice(int);
__device__ int start = 1;
__global__ void other(int *out) { *out = twice(start); }
SOURCE
  compile_for "$foreign" other
  compile_for "$foreign $number" twice
  mends 42 g++ main.o answer.o twice.o other.o -lcudart
  device_links 1
  CUDA_MODULE_LOADING=EAGER computes 42
}

case_separate_modules_tied_by_a_virtual_call() {
  echo 'struct Shape { virtual __device__ int sides() = 0; }; void make(Shape **);' >shape.h
  cat >maker.cu <<'SOURCE'
#include "shape.h"
struct Polygon : Shape { __device__ int sides() { return 42; } };
__global__ void maker(Shape **out) { *out = new Polygon; }
void make(Shape **out) { maker<<<1, 1>>>(out); }
SOURCE
  cat >caller.cu <<'SOURCE'
#include "report.h"
#include "shape.h"
__global__ void caller(Shape **shape, int *out) { *out = (*shape)->sides(); }
extern "C" int run() {
  Shape **shape;
  int *out = device_int();
  must(cudaMalloc(&shape, sizeof *shape));
  make(shape);
  caller<<<1, 1>>>(shape, out);
  return result(out);
}
SOURCE
  compile_for "$foreign $number" maker
  compile_for "$number" caller
  mends 42 g++ main.o maker.o caller.o -lcudart
  device_links 1
}

case_separate_device_links_keep_the_virtual_architecture() {
  echo '#include <cub/util_device.cuh>
    extern "C" int run() { int version = 0; cub::PtxVersion(version); return version / 10; }' >asks.cu
  compile_for "$number" asks
  device seven seven -dc -gencode=arch=compute_75,code=compute_75
  dlink asks.o seven.o -o dlink.o
  g++ both.o dlink.o asks.o seven.o -lcudart -o app
  misbehaves $((number + 7))
  says "left out dlink.o, which lowers" cudald g++ both.o dlink.o asks.o seven.o -lcudart -o app
  computes $((number + 7))
  mends $((number + 7)) g++ both.o asks.o seven.o -lcudart
}

case_stale_device_link() {
  dlink answer.o twice.o -o dlink.o
  cp answer-edited.o answer.o
  g++ main.o dlink.o answer.o twice.o -lcudart -o app
  misbehaves 100
  says "which is older than answer.o" cudald g++ main.o dlink.o answer.o twice.o -lcudart -o app
  computes 100
  ar rcs libvendor.a answer.o twice.o dlink.o
  cudald g++ -shared -Wl,--whole-archive libvendor.a -Wl,--no-whole-archive -lcudart -o libanswer.so
  g++ main.o libanswer.so -o app
  computes 100
}

case_stale_table() {
  echo 'static __device__ int table[2] = {1, 2}; __device__ int twice(int x) { return table[x & 1] * x; }' >twice.cu
  compile_for "$number" twice
  dlink answer.o twice.o -o dlink.o
  sed -i 's/{1, 2}/{1, 3}/' twice.cu
  compile_for "$number" twice
  g++ main.o dlink.o answer.o twice.o -lcudart -o app
  misbehaves 63
  cudald g++ main.o dlink.o answer.o twice.o -lcudart -o app
  computes 63
}

case_listed_gpu_with_lto_in_a_library() {
  CUDALD_ARCH=sm_$number cudald g++ -shared answer-lto.o twice-lto.o -lcudart -o libanswer.so
  g++ main.o libanswer.so -o app
  computes 42
}
