"""The machine code's source, one folder a family. Private: nothing here is a stable name.

A kernel is made by a function here, which `jit.cache.load_kernel` finds by its dotted name.
"""
