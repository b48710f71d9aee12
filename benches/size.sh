# The rows of benches/run for CUDALD_COMPRESS, CUDALD_ARCH, CUDALD_REMOVE and cudald shrink.
# shellcheck shell=bash disable=SC2154

megabytes() { quotient "$1" 1e6 2; }
device_bytes() { size -A "$1" | awk '/^(.nv_fatbin|__nv_relfatbin) / { sum += $2 } END { print sum }'; }

make_compressed() { program 16 40 "${FOUR_ARCHS[@]}" -Xfatbin -compress-all; }

make_nvshmem() {
  cat >main.cu <<'EOF'
#include <nvshmem.h>
__global__ void put(int *to) { nvshmem_int_p(to, 42, nvshmem_my_pe()); }
int main(int argc, char **) { if (argc > 1) put<<<1, 1>>>(nullptr); }
EOF
  nvcc -w -dc "${FOUR_ARCHS[@]}" -I "$NVSHMEM_HOME/include" main.cu
}

# size_row NAME RUNS PEER OURS: two commands that make `app`, with what each makes and how fast.
size_row() {
  local command sizes=()
  heading 'Work | Peer, ms | cudald, empty cache | cached | Peer, MB | cudald, MB | Device code, peer | cudald'
  race "$2" "$3" "cold $4" "$4"
  for command in "$3" "$4"; do
    $command -o app 2>/dev/null
    sizes+=("$(megabytes "$(stat -c %s app)")" "$(megabytes "$(device_bytes app)")")
  done
  echo "| $1 | $(ms "${times[0]}") | $(ms "${times[1]}") ($(quotient "${times[0]}" "${times[1]}" 1)×)" \
    "| $(ms "${times[2]}") ($(quotient "${times[0]}" "${times[2]}" 1)×) | ${sizes[0]} | ${sizes[2]} | ${sizes[1]} | ${sizes[3]} |"
}

prune_then_link() {
  local name
  for name in cublas cublasLt; do nvprune -arch=sm_90 "$lib/lib${name}_static.a" -o "$name.a" & done
  wait
  g++ main.o blas.o cublas.a cublasLt.a -lculibos "${RUNTIME[@]}" "$@"
}

# The start of a program up to its first result, which needs a GPU.
start_up() {
  local name=$1 link=("${@:2}")
  cudald "${link[@]}" -o plain 2>/dev/null
  CUDALD_COMPRESS=1 CUDALD_ARCH=sm_$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | head -1 | tr -d .) \
    cudald "${link[@]}" -o shrunk 2>/dev/null
  heading 'Start-up and first launch | Plain, ms | Shrunk, ms | Ratio'
  race 9 ./plain ./shrunk >/dev/null
  echo "| $name | $(ms "${times[0]}") | $(ms "${times[1]}") | $(quotient "${times[1]}" "${times[0]}" 3) |"
}

bench_size() {
  local peer
  enter compressed
  peer="nvcc -t0 ${FOUR_ARCHS[*]} -Xfatbin -compress-all -L$lib $PWD/*.o"
  enter large
  size_row 'large, compressed' 5 "$peer" "env CUDALD_COMPRESS=1 cudald g++ *.o ${RUNTIME[*]}"

  if [ -n "${NVSHMEM_HOME:-}" ]; then
    enter nvshmem
    peer="cudald g++ main.o $NVSHMEM_HOME/lib/libnvshmem_device.a $NVSHMEM_HOME/lib/libnvshmem_host.so.3 ${RUNTIME[*]}"
    size_row 'NVSHMEM, sm_90' 3 "$peer" "env CUDALD_ARCH=sm_90 $peer"
  fi

  enter cublas
  peer="g++ main.o blas.o -lcublas_static -lcublasLt_static -lculibos ${RUNTIME[*]}"
  if command -v nvprune >/dev/null; then
    size_row 'static cuBLAS, sm_90' 1 prune_then_link "env CUDALD_ARCH=sm_90 cudald $peer"
  fi
  # shellcheck disable=SC2086
  if nvidia-smi -L >/dev/null 2>&1; then start_up 'static cuBLAS' $peer; fi
}

make_published() {
  python3 -m pip download --quiet --no-deps libcuml-cu13==26.10.0 nvidia-nccl-cu13==2.32.7 torch==2.16.0
  python3 -m zipfile -e libcuml*.whl . && python3 -m zipfile -e nvidia_nccl*.whl . && python3 -m zipfile -e torch*.whl .
}

# `race` ends each command with -o app.
shrink_into() { cudald shrink "${@:1:$#-2}" "${@: -1}"; }

# shrink_row NAME RUNS FILE COMMAND...
shrink_row() {
  local before after
  heading 'File | Command | Before, MB | After, MB | Smaller | ms'
  race "$2" "${*:4} $3"
  before=$(stat -Lc %s "$3") after=$(stat -c %s app)
  echo "| ${3##*/} | $1 | $(megabytes "$before") | $(megabytes "$after") | $(quotient "$before" "$after")× | $(ms "${times[0]}") |"
}

# nvprune takes archives and objects only.
bench_shrink() {
  local file archive=$lib/libcublas_static.a
  enter published
  for file in libcuml/lib64/libcuml.so nvidia/nccl/lib/libnccl.so.2 torch/lib/libtorch_cuda.so; do
    shrink_row 'cudald shrink' 3 $file shrink_into
  done
  shrink_row 'cudald shrink --arch sm_90' 3 torch/lib/libtorch_cuda.so shrink_into --arch sm_90
  PATH=$PATH:$project/.toolkits/nvprune/bin
  if [ -e "$archive" ] && command -v nvprune >/dev/null; then
    shrink_row 'cudald shrink --arch sm_90' 3 "$archive" shrink_into --arch sm_90
    shrink_row 'nvprune -arch=sm_90' 3 "$archive" nvprune -arch=sm_90
  fi
}

make_thrust() {
  cat >part.cu <<'EOF'
#include <thrust/device_ptr.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
int PART(int *numbers, int count) {
  auto first = thrust::device_pointer_cast(numbers);
  thrust::sort(first, first + count);
  thrust::inclusive_scan(first, first + count, first);
  return thrust::reduce(first, first + count);
}
EOF
  echo 'int main() {}' | g++ -xc++ -c - -o main.o
  local start=${EPOCHREALTIME/./}
  seq 16 | xargs -P "$(nproc)" -I{} nvcc -arch=sm_90 -DPART=part{} -c part.cu -o part{}.o
  echo $((${EPOCHREALTIME/./} - start)) >compile-time
}

bench_fold() {
  local plain_link="g++ *.o ${RUNTIME[*]}" before
  enter thrust
  heading 'Workload | Compiling, ms | Plain link | Folding link, empty cache | Device code before, MB | after | Left'
  race 5 "$plain_link" "cold env CUDALD_REMOVE=duplicates cudald $plain_link"
  $plain_link -o plain && before=$(device_bytes plain)
  echo "| 16 Thrust files, CUDA $release | $(ms "$(cat compile-time)") | $(ms "${times[0]}") | $(ms "${times[1]}")" \
    "| $(megabytes "$before") | $(megabytes "$(device_bytes app)") | $(quotient "100 * $(device_bytes app)" "$before" 1)% |"
}
