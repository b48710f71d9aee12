// Runs the files of one program.
#include <cstdio>

static unsigned (*parts[16])();
static int count;

__attribute__((visibility("hidden"))) void add_part(unsigned (*part)()) { parts[count++] = part; }

extern "C" void run_parts() {
  unsigned all = 0;
  for (int i = 0; i < count; ++i) {
    unsigned value = parts[i]();
    if (value == 0) return (void)std::puts("a launch failed");
    all = all * 33 + value;
  }
  std::printf("%u\n", all);
}
