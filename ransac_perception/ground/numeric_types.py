"""Casts that keep kernels in 32-bit or unsigned types. Type checkers accept them anywhere.

Numba widens a bare constant to 64 bits, which halves a loop's lanes, and checks a signed index for
wraparound, which stops it from vectorising.
"""

from typing import Any

import numpy as np

f32: Any = np.float32
i32: Any = np.int32
i64: Any = np.int64
u8: Any = np.uint8
u32: Any = np.uint32
u64: Any = np.uint64
