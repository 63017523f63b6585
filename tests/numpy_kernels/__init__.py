"""A plain NumPy version of every Numba kernel, which the kernel is tested against.

Each computes the same quantity with dense arrays and no blocks, SIMD or truncation, in the notation
of docs/derivation.md. Nothing here imports proficio. The products in numerics/products.py need no
module: their NumPy version is the operator `@`.
"""
