"""Finding near copies: pictures that were resized, mirrored, trimmed, darkened or saved again.

A picture's hash is the usual perceptual hash (pHash), the signs of its lowest DCT coefficients, taken of its
middle. That survives everything but trimming. So each picture is searched for the others' middles: many windows
of it are hashed and looked up, and the nearest finds are aligned and compared closely.
"""

import itertools
from collections.abc import Iterable

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

SIDE = 64  # of the grey thumbnail that everything is computed from

# A window is given by its margins before and after, along each axis, as shares of the picture's side.
_STEP = 0.04
_MIDDLE = np.array([4 * _STEP, 4 * _STEP])
_WINDOWS = _STEP * np.array(list(itertools.product(range(9), repeat=2)))
_MOVES = np.array(list(itertools.product((0, -1, 1), repeat=2)))

_SHORT, _FULL = 8, 28  # frequencies along each axis, in the hash that is looked up and in the one that is compared
HASH_BYTES = _FULL**2 // 8
_FREQUENCY = np.hypot(*np.mgrid[:_FULL, :_FULL]).astype(np.float32)
_NOISE = 0.02  # in grey levels: what compression and rounding do to a coefficient
_TABLES = 16
_NEAR = 14  # bits of 64
_FINDS, _ALIGNED = 128, 2  # how many of a picture's finds are compared, and how many of those are then aligned
_WORTH_ALIGNING, _COPY = 0.3, 0.015  # limits on `_mismatch`


def thumbnail(photo: Image.Image) -> np.ndarray:
    """[SIDE, SIDE] uint8."""
    return np.asarray(photo.convert("L").resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3))


def perceptual_hash(thumbnail: np.ndarray) -> np.ndarray:
    middle = _dct(_MIDDLE, _FULL)
    return np.packbits(middle @ thumbnail @ middle.T > 0)


@threadpool_limits.wrap(1, "blas")  # The products are too small to share out.
def find_copies(thumbnails: Iterable[np.ndarray], hashes: np.ndarray, *, same_set: bool) -> np.ndarray:
    """[n, 2] pairs of a thumbnail's number and that of a hash of the same picture. Not every such pair is given."""
    signs = np.unpackbits(hashes, axis=1).reshape(-1, _FULL, _FULL).astype(bool)
    signs = np.concatenate([signs, signs ^ (np.arange(_FULL) % 2 == 1)])  # A mirror negates the odd frequencies.
    index, owners = _Index(_short_hashes(signs)), np.tile(np.arange(len(hashes)), 2)
    full = _dct(_WINDOWS, _FULL)
    short = full[:, :_SHORT].reshape(-1, SIDE)
    pairs = []
    for number, picture in enumerate(thumbnails):
        positive = (short @ picture @ short.T > 0).reshape(len(_WINDOWS), _SHORT, len(_WINDOWS), _SHORT)
        queries = _short_hashes(positive.swapaxes(1, 2)).ravel()
        windows, entries = index.nearest(queries, excluded=[number, number + len(hashes)] if same_set else [])
        down, across = np.divmod(windows, len(_WINDOWS))
        mismatch = _mismatch(full[down] @ picture @ full[across].mT, signs[entries])
        order = np.argsort(mismatch)
        best_of_each = order[np.sort(np.unique(entries[order], return_index=True)[1])]
        for find in best_of_each[:_ALIGNED]:
            window = _WINDOWS[down[find]], _WINDOWS[across[find]]
            if mismatch[find] < _WORTH_ALIGNING and _align(picture, *window, signs[entries[find]]) < _COPY:
                pairs.append((number, owners[entries[find]]))
    return np.array(pairs, int).reshape(-1, 2)


class _Index:
    """Locality-sensitive hashing: near words are likely to be equal in at least one of several sets of bits."""

    def __init__(self, words: np.ndarray) -> None:
        rng, size = np.random.default_rng(0), len(words).bit_length()
        self._words, self._shift = words, np.uint64(64 - size - 2)
        chances = (_FREQUENCY > 0) / (4 + _FREQUENCY)  # Low frequencies move least with the window.
        chances = chances[:_SHORT, :_SHORT].ravel().astype(float)
        chosen = np.zeros((_TABLES, 64), bool)
        for bits in chosen:  # The more words there are, the more bits it takes to tell them apart.
            bits[rng.choice(64, size + 8, replace=False, p=chances / chances.sum())] = True
        self._masks = _short_hashes(chosen.reshape(-1, _SHORT, _SHORT))
        self._tables = np.zeros((_TABLES, 4 << size), np.int32)
        for table, mask in zip(self._tables, self._masks, strict=True):
            order = rng.permutation(len(words))  # A slot holds one word, so each table keeps another of the rivals.
            table[self._slots(words[order], mask)] = order

    def _slots(self, words: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return ((words & mask) * np.uint64(0x9E3779B97F4A7C15) >> self._shift).view(np.int64)  # Fibonacci hashing

    def nearest(self, queries: np.ndarray, excluded: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the queries and of the stored words, in the nearest pairs that share a slot."""
        stored = np.concatenate(
            [t.take(self._slots(queries, m)) for t, m in zip(self._tables, self._masks, strict=True)]
        )
        distances = np.bitwise_count(self._words.take(stored).reshape(_TABLES, -1) ^ queries).ravel()
        near = np.flatnonzero(distances <= _NEAR)
        near = near[~np.isin(stored[near], excluded)]
        near = near[np.argsort(distances[near], kind="stable")[:_FINDS]]
        return near % len(queries), stored[near]


def _short_hashes(signs: np.ndarray) -> np.ndarray:
    """The lowest 8 x 8 of the signs [..., F, F], as 64-bit words."""
    return np.packbits(signs[..., :_SHORT, :_SHORT].ravel()).view(np.uint64).reshape(signs.shape[:-2])


def _dct(window: np.ndarray, frequencies: int) -> np.ndarray:
    """[..., frequencies, SIDE] the DCT along one axis of each window [..., 2]: each cosine's integral over a pixel."""
    start, length = window[..., :1], 1 - window.sum(-1, keepdims=True)
    borders = ((np.arange(SIDE + 1) / SIDE - start) / length).clip(0, 1).astype(np.float32)[..., None, :]
    return np.diff(borders * np.sinc(np.arange(frequencies, dtype=np.float32)[:, None] * borders))


def _mismatch(coefficients: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """The share of the coefficients [..., F, F] with the wrong sign, by size: noise flips only small ones."""
    size = np.maximum(np.abs(coefficients) - _NOISE, 0) * _FREQUENCY  # A photo's fall with their frequency.
    # A flat picture has nothing but the constant, and matches nothing.
    return ((size * ((coefficients > 0) != signs)).sum((-2, -1)) + 1) / (size.sum((-2, -1)) + 1)


def _align(picture: np.ndarray, down: np.ndarray, across: np.ndarray, signs: np.ndarray) -> float:
    """The least mismatch that moving the window's edges, in ever smaller steps, can reach."""
    for step in _STEP / np.array([2, 3, 4, 8, 16]):
        downs, acrosses = down + step * _MOVES, across + step * _MOVES
        found = _mismatch((_dct(downs, _FULL) @ picture)[:, None] @ _dct(acrosses, _FULL).mT, signs)
        best_down, best_across = np.unravel_index(found.argmin(), found.shape)
        down, across = downs[best_down], acrosses[best_across]
    return float(found.min())
