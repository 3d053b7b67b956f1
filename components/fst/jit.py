"""How the kernels that walk FSTs are compiled."""

import numba

from components.backends.cpu.cache import cached

kernel = cached(numba.njit(nogil=True))
# For functions that kernels call in their inner loops. They allocate nothing, so they count no references.
inner_kernel = cached(numba.njit(_nrt=False))  # type: ignore[call-overload]
