// Runs the program that it is part of, or else each library that it is given.
#include <cstdio>
#include <dlfcn.h>

extern "C" __attribute__((weak)) void run_parts();

int main(int argc, char **argv) {
  if (run_parts) run_parts();
  for (int i = 1; i < argc; ++i) {
    void *library = dlopen(argv[i], RTLD_NOW);
    if (!library) return std::puts(dlerror());
    reinterpret_cast<void (*)()>(dlsym(library, "run_parts"))();
  }
}
