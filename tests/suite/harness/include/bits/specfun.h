// Takes the place of libstdc++'s special functions. No test uses them, and every CUDA file
// includes them through <cmath>, which is a quarter of a small compile.
