"""Kernel compilation and its cache, threads, SIMD vectors and progress reports."""
