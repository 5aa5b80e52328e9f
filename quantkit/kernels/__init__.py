"""The Numba code, its compile cache and the thread pool. Private: nothing here is a stable name.

`cache`, `threads`, `rows` and `broadcast` run on every call and never import Numba. The other modules
define kernels, and are imported only when one has to be compiled.
"""
