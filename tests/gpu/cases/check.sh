# `cudald check` agrees with the launch, for programs that are built for several architectures.
# shellcheck shell=bash disable=SC2154

# The GPU's own, older machine code, older PTX, a newer GPU's code and PTX, LTO IR, and two at once.
code_choices=(
  "own compute_$number,code=sm_$number"
  "older compute_75,code=sm_75"
  "ptx compute_75,code=compute_75"
  "newer compute_120,code=[sm_120,compute_120]"
  "lto compute_$number,code=lto_$number"
  "both compute_75,code=sm_75 compute_$number,code=sm_$number"
)

# check_agrees VALUE: check expects ./app to launch if and only if it prints VALUE.
check_agrees() {
  local value answer
  value=$(./app 2>&1) || true
  answer=$(check_answer)
  echo "${PWD##*/}: check says $answer, app says ${value:-nothing}"
  if [ "$value" = "$1" ]; then [[ $answer = yes || $answer = jit ]]; else [[ $answer = no || $answer = partly ]]; fi
}

# for_each_choice FUNCTION ARGUMENT...: calls it with the choice's name in $name and nvcc's flags in $flags.
for_each_choice() {
  local choice name targets flags
  for choice in "${code_choices[@]}"; do
    read -r name targets <<<"$choice"
    read -ra flags <<<"-gencode=arch=${targets// / -gencode=arch=}"
    "$@"
  done
}

# The three runs of a case share their objects.
compile_choice() {
  local source dir=$work/check-$1/$name
  mkdir -p "$dir"
  for source in "${@:2}"; do
    [ -e "$dir/$source.o" ] || device "$dir/$source" "$source" -dc "${flags[@]}" &
  done
}

# link_choice CASE VALUE HOST_OBJECTS...: with cudald's device link, and with nvcc's for this GPU and for an older one.
link_choice() {
  local modules=("$work/check-$1/$name"/*.o) hosts=("${@:3}") target
  for target in cudald "$number" 75; do
    mkdir "$name-$target"
    (
      cd "$name-$target" || exit
      link=(g++ "${hosts[@]/#/../}" "${modules[@]}")
      if [ "$target" = cudald ]; then
        cudald "${link[@]}" -lcudart -o app
      else
        # nvlink refuses some of these pairs.
        nvcc -dlink "-gencode=arch=compute_$target,code=sm_$target" "${modules[@]}" -o dlink.o 2>/dev/null || exit 0
        "${link[@]}" dlink.o -lcudadevrt -lcudart -o app
      fi
      check_agrees "$2" || touch ../disagrees
    )
  done
}

# on_all_choices VALUE HOST_OBJECTS SOURCE...
on_all_choices() {
  for_each_choice compile_choice "$3" "${@:3}"
  wait
  # shellcheck disable=SC2086
  for_each_choice link_choice "$3" "$1" $2
  [ ! -e disagrees ]
}

case_check_call_across_files() { on_all_choices 49 both.o answer twice seven; }
case_check_variables() { on_all_choices 42 main.o reader variables; }
case_check_launch_from_plain_cxx() { on_all_choices 42 "main.o launcher.o" launched; }
case_check_dynamic_parallelism() { on_all_choices 42 main.o parent; }
case_check_managed_memory() { on_all_choices 42 main.o managed twice; }
case_check_shared_variable() { on_all_choices 42 main.o shop stock; }

whole_program() {
  [ "$name" != lto ] || return 0
  device seven seven -c "${flags[@]}"
  g++ main.o seven.o -Wl,--defsym=run=run_seven -lcudart -o app
  check_agrees 7
}

case_check_whole_program() { for_each_choice whole_program; }

case_check_kernel_under_a_guard() {
  printf '%s\n' '#include "report.h"' '__global__ void always() {}' \
    "#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 1200" '__global__ void newer(int *out) { *out = 42; }' \
    'extern "C" int run() { int *out = device_int(); newer<<<1, 1>>>(out); return result(out); }' '#endif' >guard.cu
  nvcc -c "$arch" -gencode=arch=compute_120,code=sm_120 guard.cu
  g++ main.o guard.o -lcudart -o app
  check_agrees 42
}

# template_with NAME ARCHITECTURE CODE: NAME.o holds a copy of the kernel, and their stub is shared.
template_with() {
  printf '%s\n' '#include "report.h"' 'template <class T> __global__ void fill(T *out) { *out = 42; }' "$3" >"$1.cu"
  nvcc -c -static-global-template-stub=false "-gencode=arch=compute_$2,code=sm_$2" "$1.cu"
}

case_check_first_registration() {
  template_with own "$number" 'extern "C" int run() { int *out = device_int(); fill<<<1, 1>>>(out); return result(out); }'
  template_with older 75 'template __global__ void fill<int>(int *);'
  g++ main.o own.o older.o -lcudart -o app
  check_agrees 42
  g++ main.o older.o own.o -lcudart -o app
  check_agrees 42
}
