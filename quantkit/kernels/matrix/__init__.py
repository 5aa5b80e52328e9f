"""The kernel behind convolutions and dense layers, in three parts that know little of each other.

1. `staging` copies a band of input rows into a thread's scratch buffer, padded, and in the type that the
   CPU multiplies. No patch is ever copied twice: a table of offsets says where each tap lies.
2. `tiles` keeps the sums of a few pixels and a panel of channels in registers.
3. `stages` turns those sums into codes before they leave the registers.

`layout` has what the kernel and its caller agree on, and `packing` arranges a layer for it. Neither imports
Numba. Shapes are arguments, so a few kernels serve every model.
"""
