#include <stdio.h>

int run(void), run_seven(void);

int main(void) {
  int first = run();
  printf("%d\n", first + run_seven());
}
