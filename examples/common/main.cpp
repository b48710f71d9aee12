#include <iostream>

extern "C" int compute();

int main() { std::cout << compute() << '\n'; }
