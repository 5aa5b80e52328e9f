"""How kernels are written, compiled, stored and run. Private: nothing here is a stable name.

`cache`, `sources`, `steps` and `threads` run on every call and never import Numba. The other modules are
imported only when a kernel has to be compiled.
"""
