// A kernel that no CUDA code launches, which nvlink would therefore drop. It computes 42.
extern "C" __global__ void launched(int *out) { *out = 42; }

// nvlink drops kernels only once it has seen a launch of another.
extern "C" __global__ void other() {}
void launch_other() { other<<<1, 1>>>(); }
