#include <cstdio>

extern "C" int compute();

int main() { std::printf("%d\n", compute()); }
