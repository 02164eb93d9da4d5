"""The inner loops of the exact solvers, compiled with numba.

numba's cache does not detect a change to a kernel that is called from another file. Delete the `*.nbi` and
`*.nbc` files after editing one.
"""
