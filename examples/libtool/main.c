#include <stdio.h>

int library_answer(void);

int main(void) {
  printf("%d\n", library_answer());
  return 0;
}
