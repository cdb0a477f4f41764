"""Windows, resizing and attention as plain loops over NCHW arrays."""

import numpy as np


def conv(x, w, strides=(1, 1), pads=(0, 0, 0, 0), dilations=(1, 1), groups=1):
    x = np.pad(x.astype(float), ((0, 0), (0, 0), pads[:2], pads[2:]))
    reach = [(k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    size = [(n - r) // s + 1 for n, r, s in zip(x.shape[2:], reach, strides, strict=True)]
    y = np.zeros((len(x), len(w), *size))
    for n, o, i, j in np.ndindex(y.shape):
        first = o // (len(w) // groups) * w.shape[1]
        patch = x[n, first : first + w.shape[1], i * strides[0] :, j * strides[1] :]
        y[n, o, i, j] = (
            patch[:, : reach[0] : dilations[0], : reach[1] : dilations[1]] * w[o]
        ).sum()
    return y


def deconv(x, w, size, stride, top, left):
    y = np.zeros((len(x), w.shape[1], size[0] + 8, size[1] + 8))
    for n, c, i, j in np.ndindex(x.shape):
        y[n, :, i * stride :, j * stride :][:, : w.shape[2], : w.shape[3]] += x[n, c, i, j] * w[c]
    return y[:, :, top : top + size[0], left : left + size[1]]


def pool(x, reduce, window, stride, before, size):
    """`reduce` sees the pixels of each window that lie inside the image."""
    y = np.zeros((*x.shape[:2], *size))
    for n, c, i, j in np.ndindex(y.shape):
        top, left = i * stride - before, j * stride - before
        y[n, c, i, j] = reduce(x[n, c, max(top, 0) : top + window, max(left, 0) : left + window])
    return y


def resize(x, size, source, nearest=None):
    """NHWC. `source(i, old, new)` is the coordinate that position i is taken from."""
    for axis, new in zip((1, 2), size, strict=True):
        old = x.shape[axis]
        places = np.array([source(i, old, new) for i in range(new)])
        if nearest:
            x = np.take(x, np.minimum(nearest(places), old - 1).astype(int), axis)
        else:
            x = np.apply_along_axis(lambda v, p=places: np.interp(p, np.arange(len(v)), v), axis, x)
    return x


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def attention(q, k, v, scale=1.0, hidden=False):
    """[batch, heads, rows, size]"""
    return softmax(np.where(hidden, -np.inf, scale * q @ k.mT)) @ v


def nhwc(x):
    return np.ascontiguousarray(x.transpose(0, 2, 3, 1))


def hwcn(w):
    return np.ascontiguousarray(w.transpose(2, 3, 1, 0))
