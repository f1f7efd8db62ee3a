"""The front end that lowers kernels to LLVM IR. No other package imports Numba."""
