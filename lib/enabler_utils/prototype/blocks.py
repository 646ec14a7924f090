"""The paged key-value cache: a pool of blocks that all requests share, and each request's tables into it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import openvino as ov

from enabler_utils.prototype.submodel import SubModel

BLOCK_SIZE = 32  # tokens; the CPU plugin's paged attention takes no other


class BlockPool:
    def __init__(self, model: SubModel) -> None:
        self._model = model
        self._caches: dict[str, ov.Tensor] = {}  # each [blocks, heads, block size, head size]
        self._free: list[int] = []
        self._size = 0
        self.users: Counter[int] = Counter()  # how many tables name each block

    def allocate(self) -> int:
        if not self._free:
            self._grow()
        block = self._free.pop()
        self.users[block] = 1
        return block

    def writable(self, block: int) -> int:
        """The block itself, or a copy of it if another table names it too."""
        if self.users[block] == 1:
            return block
        copy = self.allocate()
        for cache in self._caches.values():
            cache.data[copy] = cache.data[block]
        self.release([block])
        return copy

    def release(self, blocks: Sequence[int]) -> None:
        for block in blocks:
            self.users[block] -= 1
            if not self.users[block]:
                del self.users[block]
                self._free.append(block)

    def _grow(self) -> None:
        size = max(4, 2 * self._size)
        for name, port in self._model.inputs.items():
            if name.startswith(("key_cache.", "value_cache.")):
                block_shape = [dimension.get_length() for dimension in list(port.get_partial_shape())[1:]]
                cache = ov.Tensor(port.get_element_type(), [size, *block_shape])
                cache.data[:] = 0
                if self._size:
                    cache.data[: self._size] = self._caches[name].data
                self._caches[name] = cache
                self._model.bind(name, cache)
        self._free += reversed(range(self._size, size))
        self._size = size


class BlockTables:
    """The blocks of each row of one request. Beams share the blocks of their common past."""

    def __init__(self, pool: BlockPool) -> None:
        self._pool = pool
        self._tables: list[list[int]] = [[]]
        self._length = 0

    def extend(self, parents: np.ndarray, tokens: int) -> dict[str, np.ndarray]:
        """Continue each parent by `tokens` tokens, and return the inputs that tell paged attention so."""
        tables = [list(self._tables[parent]) for parent in parents]
        for table in tables:
            self._pool.users.update(table)
        self.release()
        self._tables, past = tables, self._length
        self._length += tokens
        for table in tables:
            if past % BLOCK_SIZE:
                table[-1] = self._pool.writable(table[-1])
            while len(table) * BLOCK_SIZE < self._length:
                table.append(self._pool.allocate())
        edges = np.arange(len(tables) + 1)
        return {
            "past_lens": np.full(len(tables), past),
            "subsequence_begins": edges * tokens,
            "block_indices": np.concatenate(tables),
            "block_indices_begins": edges * len(tables[0]),
            "max_context_len": np.array(self._length),
        }

    def release(self) -> None:
        for table in self._tables:
            self._pool.release(table)
        self._tables = []
