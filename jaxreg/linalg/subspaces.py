"""The coefficients that are left free by some linear restrictions."""

import numpy as np
import scipy.linalg
import scipy.sparse


def null_basis(rows: np.ndarray, involved: np.ndarray, scale: np.ndarray) -> scipy.sparse.csr_array:
    """Columns that span the x with `rows @ x[involved] == 0`.

    Only the coefficients of the mask `involved` are mixed, into columns that are orthonormal once
    multiplied by `scale`. Those come first and the others keep their order, so levels stay last.
    """
    mixed = scipy.linalg.null_space(rows / scale) / scale[:, None]
    eye = scipy.sparse.eye_array(len(involved), format="csc")
    parts = eye[:, involved] @ scipy.sparse.csr_array(mixed), eye[:, ~involved]
    return scipy.sparse.hstack(parts, "csr")
