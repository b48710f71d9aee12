# The cases of tests/gpu/run. Each starts in a directory of fresh objects, and stops at its first
# failure.
# shellcheck shell=bash disable=SC2154

# mends VALUE LINK...: the plain link fails, and cudald's program computes VALUE.
mends() {
  broken "${@:2}" -o app
  cudald "${@:2}" -o app
  computes "$1"
}

dlink() { nvcc -dlink "$arch" -Xcompiler -fPIC "$@"; }

# Links that fail without cudald.

case_call_across_files() { mends 42 g++ main.o answer.o twice.o -lcudart; }
case_variables_across_files() { mends 42 g++ main.o reader.o variables.o -lcudart; }
case_kernel_launched_from_plain_cxx() { mends 42 g++ main.o launcher.o launched.o -lcudart; }
case_dynamic_parallelism() { mends 42 g++ main.o parent.o -lcudart; }
case_managed_memory() { mends 42 g++ main.o managed.o twice.o -lcudart_static; }
case_device_lto() { mends 42 g++ main.o answer-lto.o twice-lto.o -lcudart; }
case_device_lto_beside_plain_code() { mends 42 g++ main.o answer-lto.o twice.o -lcudart; }
case_device_debug() { mends 42 g++ main.o answer-debug.o twice-debug.o -lcudart; }
case_ptx_only() { mends 42 g++ main.o answer-ptx.o twice-ptx.o -lcudart; }
case_host_lto() { mends 42 g++ -flto main.o answer-flto.o twice-flto.o -lcudart; }
case_gold() { mends 42 g++ -fuse-ld=gold main.o answer.o twice.o; }
case_nvcc_with_host_flags() { mends 42 nvcc main.o answer.o -Wl,--as-needed -pthread twice.o; }

case_member_only_device_code_needs() {
  ar rcs libvendor.a answer.o twice.o unused.o
  mends 42 g++ main.o libvendor.a -lcudart
}

case_partial_link() {
  ld -r answer.o twice.o seven.o -o merged.o
  mends 49 g++ both.o merged.o -lcudart
}

case_shared_library() {
  g++ -shared answer.o twice.o -lcudart -o libanswer.so
  broken g++ main.o libanswer.so -o app
  cudald g++ -shared answer.o twice.o -lcudart -o libanswer.so
  g++ main.o libanswer.so -o app
  computes 42
}

case_prebuilt_library_without_device_link() {
  g++ -shared answer.o twice.o -lcudart -o libanswer.so
  mends 49 g++ both.o seven.o libanswer.so -lcudart
}

case_prebuilt_library_with_static_runtime() {
  g++ -shared answer.o twice.o -lcudart_static -o libanswer.so
  mends 42 g++ main.o libanswer.so
}

case_device_link_covers_too_little() {
  dlink seven.o -o dlink.o
  mends 49 g++ both.o dlink.o seven.o answer.o twice.o -lcudart
}

case_new_code_calls_into_a_device_link() {
  dlink twice.o seven.o -o dlink.o
  ar rcs libvendor.a dlink.o twice.o seven.o
  mends 49 g++ both.o answer.o -Wl,--whole-archive libvendor.a -Wl,--no-whole-archive -lcudart
}

case_edited_kernel() {
  mends 42 g++ main.o answer.o twice.o -lcudart
  cp answer-edited.o answer.o
  mends 100 g++ main.o answer.o twice.o -lcudart
}

case_static_cufft() { mends 42 gcc main.o fft.o -lcufft_static; }
case_static_cublas() { mends 42 gcc main.o blas.o -lcublas_static; }
case_static_cusolver() { mends 42 gcc main.o solver.o -lcusolver_static; }
case_static_cusparse() { mends 42 gcc main.o sparse.o -lcusparse_static; }
case_static_curand() { mends 42 gcc main.o rand.o -lcurand_static; }

# Links that work without cudald, and must still.

case_nvcc_link() {
  cudald nvcc "$arch" main.o parent.o -o app
  computes 42
}

case_nvcc_device_link() {
  cudald nvcc -dlink answer.o twice.o -o dlink.o
  g++ main.o dlink.o answer.o twice.o -lcudart -o app
  computes 42
}

# The middle library needs a device function of the last, so it cannot have a device link.
case_deferred_device_link() {
  cudald g++ -shared answer.o -lcudart -o libmiddle.so
  dlink answer.o twice.o -o dlink.o
  cudald g++ -shared dlink.o twice.o libmiddle.so -lcudart -o libfinal.so
  cudald g++ main.o -Wl,--no-as-needed libfinal.so libmiddle.so -o app
  computes 42
}

# Here the middle library gets a device link from cudald, which the final one did not expect.
case_deferred_device_link_of_a_complete_library() {
  cudald g++ -shared answer.o twice.o -lcudart -o libmiddle.so
  dlink answer.o twice.o seven.o -o dlink.o
  cudald g++ both.o dlink.o seven.o libmiddle.so -lcudart -o app
  computes 49
}

# Links that succeed without cudald, and give a program that misbehaves.

case_fault_device_link_covers_too_much() {
  dlink seven.o -o seven-dlink.o
  g++ -shared seven.o seven-dlink.o -Wl,-Bsymbolic -lcudart -o libseven.so
  dlink answer.o twice.o seven.o -o dlink.o
  g++ both.o dlink.o answer.o twice.o libseven.so -lcudart -o app
  misbehaves 49
  cudald g++ both.o dlink.o answer.o twice.o libseven.so -lcudart -o app
  computes 49
}

# With machine code in the modules, the driver would hide the mistake by linking them at load.
case_fault_wrong_architecture() {
  nvcc -dlink answer-lto.o twice-lto.o -o dlink.o
  g++ main.o dlink.o answer-lto.o twice-lto.o -lcudart -o app
  misbehaves 42
  says "architecture that its modules lack" cudald check app
  cudald g++ main.o dlink.o answer-lto.o twice-lto.o -lcudart -o app
  computes 42
}

case_fault_module_in_program_and_library() {
  dlink parent.o -o library-dlink.o
  g++ -shared parent.o library-dlink.o -lcudadevrt -lcudart -o libparent.so
  dlink parent-seven.o -o dlink.o
  g++ both.o dlink.o parent-seven.o -lcudadevrt libparent.so -lcudart -o app
  misbehaves 49
  cudald g++ both.o dlink.o parent-seven.o -lcudadevrt libparent.so -lcudart -o app
  computes 49
}

case_fault_module_in_two_libraries() {
  local name
  for name in parent parent-seven; do
    dlink $name.o -o $name-dlink.o
    g++ -shared $name.o $name-dlink.o -lcudadevrt -lcudart -o lib$name.so
  done
  g++ both.o libparent.so libparent-seven.so -o app
  misbehaves 49
  says "hold the same modules" cudald check app
  says "hold the same modules" cudald g++ both.o libparent.so libparent-seven.so -o app
  computes 49
  g++ both.o libparent.so libparent-seven.so -o app
  for name in parent parent-seven; do cudald g++ -shared $name.o -lcudart -o lib$name.so; done
  computes 49
}

case_fault_stub_in_run_path() {
  mkdir stubs
  cp "$lib/stubs/libcuda.so" stubs/libcuda.so.1
  local link=(g++ main.o answer.o twice.o dlink.o -lcudart_static "-Wl,-rpath,$PWD/stubs,--disable-new-dtags" -o app)
  dlink answer.o twice.o -o dlink.o
  "${link[@]}"
  misbehaves 42
  cudald "${link[@]}"
  computes 42
}

case_fault_device_link_is_not_position_independent() {
  nvcc -dlink "$arch" -Xcompiler -fno-pie answer.o twice.o -o dlink.o
  mends 42 g++ -pie main.o dlink.o answer.o twice.o -lcudart
}
