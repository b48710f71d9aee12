#include <stdio.h>

int compute(void);

int main(void) {
  printf("%d\n", compute());
  return 0;
}
