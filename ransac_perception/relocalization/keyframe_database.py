"""The keyframes' points and descriptors, with a hash index that needs no trained vocabulary."""

from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from ransac_perception.jit import helper, kernel
from ransac_perception.relocalization.descriptors import DESCRIPTOR_WORDS
from ransac_perception.relocalization.matching import count_bits

MAX_KEYFRAMES = 20_000
MAX_KEYFRAME_POINTS = 400
_TABLE_COUNT = 6  # each hashes on the low bits of one 32-bit word of the descriptor
_KEY_BITS = 19
_MAX_CHAIN_LENGTH = 64  # bounds a query's time; a longer chain holds indistinct descriptors
_MAX_VOTE_DISTANCE = 56  # bits
_SLICE_DESCRIPTOR_KEYFRAMES = 300_000  # query descriptors times keyframes in about 1 ms
_BLOCK_POINTS = 16  # keyframes start on a block, so that a small table maps points to keyframes


class Keyframe(NamedTuple):
    points: np.ndarray  # (N, 3) float32, in the keyframe's camera
    descriptors: np.ndarray


class KeyframeDatabase:
    """Append-only. Its arrays are reserved once, and take memory only as they are filled."""

    def __init__(self) -> None:
        capacity = MAX_KEYFRAMES * MAX_KEYFRAME_POINTS + _BLOCK_POINTS
        self._points = np.zeros((capacity, 3), np.float32)
        self._descriptors = np.zeros((capacity, DESCRIPTOR_WORDS), np.uint64)
        self._block_keyframes = np.zeros(capacity // _BLOCK_POINTS, np.int32)
        # Chained hash tables. Row 0 of the arrays is unused, so that 0 ends a chain.
        self._heads = np.full((_TABLE_COUNT, 1 << _KEY_BITS), 0, np.uint32)  # faults its pages now
        self._links = np.zeros((capacity, _TABLE_COUNT), np.uint32)
        self._spans: list[slice] = []

    def __len__(self) -> int:
        return len(self._spans)

    def __getstate__(self) -> dict[str, Any]:
        return {"keyframes": [self.get_keyframe(index) for index in range(len(self))]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        KeyframeDatabase.__init__(self)
        for keyframe in state["keyframes"]:
            self.add_keyframe(keyframe)

    def add_keyframe(self, keyframe: Keyframe) -> int:
        """Store at most `MAX_KEYFRAME_POINTS` points, and return the keyframe's index."""
        block = -(-self._spans[-1].stop // _BLOCK_POINTS) if self._spans else 1
        span = slice(block * _BLOCK_POINTS, block * _BLOCK_POINTS + len(keyframe.points))
        self._points[span], self._descriptors[span] = keyframe
        self._block_keyframes[block : -(-span.stop // _BLOCK_POINTS)] = len(self)
        _insert_descriptors(self._descriptors, span.start, span.stop, self._heads, self._links)
        self._spans.append(span)
        return len(self) - 1

    def get_keyframe(self, index: int) -> Keyframe:
        span = self._spans[index]
        return Keyframe(self._points[span], self._descriptors[span])

    def compute_scores(self, descriptors: np.ndarray) -> Generator[None, None, np.ndarray]:
        """Each keyframe's similarity to `descriptors`. Yields between batches in a large map."""
        scores = np.zeros(len(self))
        batch_size = _SLICE_DESCRIPTOR_KEYFRAMES // (len(self) + 1) + 1
        index = self._descriptors, self._heads, self._links, self._block_keyframes
        for start in range(0, len(descriptors), batch_size):
            yield
            _accumulate_votes(descriptors[start : start + batch_size], *index, scores)
        return scores


@helper
def _compute_key(descriptors: np.ndarray, row: int, table: int) -> np.uint64:
    word = descriptors[row, table // 2] >> np.uint64(32 * (table % 2))
    return np.uint64(word & np.uint64((1 << _KEY_BITS) - 1))


@kernel
def _insert_descriptors(
    descriptors: np.ndarray, start: int, stop: int, heads: np.ndarray, links: np.ndarray
) -> None:
    for row in range(start, stop):
        for table in range(_TABLE_COUNT):
            key = _compute_key(descriptors, row, table)
            links[row, table], heads[table, key] = heads[table, key], row


@kernel
def _accumulate_votes(
    queries: np.ndarray,
    descriptors: np.ndarray,
    heads: np.ndarray,
    links: np.ndarray,
    block_keyframes: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Each query descriptor has at most one vote, which its near neighbours share."""
    cursors = np.empty(_TABLE_COUNT, np.uint32)
    rows = np.empty(_TABLE_COUNT * _MAX_CHAIN_LENGTH, np.uint32)
    weights = np.empty(len(rows))
    for query in range(len(queries)):
        for table in range(_TABLE_COUNT):
            cursors[table] = heads[table, _compute_key(queries, query, table)]
        count = 0
        for _ in range(_MAX_CHAIN_LENGTH):  # the chains advance together to overlap cache misses
            previous_count = count
            for table in range(_TABLE_COUNT):
                rows[count] = row = cursors[table]
                cursors[table] = links[row, table]
                count += row != 0
            if count == previous_count:
                break
        total = 1.0
        for k in range(count):
            distance = np.int64(0)
            for word in range(DESCRIPTOR_WORDS):
                distance += np.int64(count_bits(queries[query, word] ^ descriptors[rows[k], word]))
            weights[k] = (max(_MAX_VOTE_DISTANCE - int(distance), 0) / 16.0) ** 2
            total += weights[k]
        for k in range(count):
            if weights[k] > 0.0:
                scores[block_keyframes[rows[k] // _BLOCK_POINTS]] += weights[k] / total
