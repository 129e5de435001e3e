"""Numba decorators for the kernels. They omit the wrappers and the reference counting that slow compilation."""

from typing import Any

from numba import njit
from numba.extending import register_jitable

_OPTIONS: dict[str, Any] = {"no_cfunc_wrapper": True, "error_model": "numpy"}
_IN_PLACE_OPTIONS: dict[str, Any] = _OPTIONS | {"_nrt": False}

# For a function that Python calls, and for one that only kernels call.
kernel, inner_kernel = njit(cache=True, **_OPTIONS), register_jitable(**_OPTIONS)
# The same, for a function that neither allocates nor returns an array.
in_place_kernel, inner_in_place_kernel = njit(cache=True, **_IN_PLACE_OPTIONS), register_jitable(**_IN_PLACE_OPTIONS)
