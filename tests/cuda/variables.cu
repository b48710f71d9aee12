__device__ int base = 40;
__constant__ int bonus;
