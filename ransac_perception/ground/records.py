"""NumPy record types declared as classes, which kernels read by attribute without any copying."""

from typing import Any

import numpy as np


def make_record_type(declaration: type) -> np.dtype:
    """The dtype of a class whose fields are scalars or `Annotated[np.ndarray, dtype, shape]`."""
    fields: list[Any] = [
        (name, *getattr(annotation, "__metadata__", (annotation,)))
        for name, annotation in declaration.__annotations__.items()
    ]
    return np.dtype(fields, align=True)
