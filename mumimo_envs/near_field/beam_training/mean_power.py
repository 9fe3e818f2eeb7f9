"""Running means of the power that each user measured on each codeword."""

import numpy as np

from mumimo_envs.arrays import Array
from mumimo_envs.compiled import kernel


class MeanPower:
    """`means` of |y|² and `counts`, both (rows, users, codewords) and 0 where nothing was heard."""

    def __init__(self, row_count: int, users: int, codewords: int) -> None:
        self.means = np.zeros((row_count, users, codewords), dtype=np.float32)
        self.counts = np.zeros((row_count, users, codewords), dtype=np.int32)


@kernel
def update_means(
    means: Array, counts: Array, receiver_mask: Array, sent: Array, values: Array
) -> None:
    """Add the measurements in `receiver_mask`, (rows, users, 1 or n), on codewords in `means`."""
    hears_all = receiver_mask.shape[2] == 1
    for row in range(len(means)):
        for k in range(means.shape[1]):
            if not hears_all or receiver_mask[row, k, 0]:
                for i in range(sent.shape[1]):
                    c = sent[row, i]
                    if 0 <= c < means.shape[2] and (hears_all or receiver_mask[row, k, i]):
                        received = values[row, k, i].real ** 2 + values[row, k, i].imag ** 2
                        counts[row, k, c] += 1
                        means[row, k, c] += (received - means[row, k, c]) / np.float32(
                            counts[row, k, c]
                        )
