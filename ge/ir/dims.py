"""Symbolic dims: integer polynomials over named input dims.

An `Expr` is kept in a canonical form, so `==` proves equality. The converse does not hold: two
expressions that differ may still be equal for every input. Arithmetic that leaves no symbol
gives a plain int, so static graphs never meet this module's classes. Layers repeat, and a
canonical form is slow to build, so recent results are cached.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import lru_cache
from hashlib import blake2b
from typing import TypeAlias

MAX_SYMBOL = 2**31 - 1  # the largest dynamic input dim; a compiled model guards it
_PROOF_DEPTH = 5
_PROOF_WIDTH = 8  # atoms; trying each of more would take their number to the power of that depth
_SAMPLE_COUNT = 5
_PRINT_DEPTH = 4
_PRINT_WIDTH = 160  # characters; an atom that would take more is printed less deep
_BRIEF_TERMS = 6  # of a sum in a message; a longer one shows half as many
_BRIEF_PARTS = 3  # of a broadcast in a message; a wider one shows none
_MAX_EXPANDED = 16  # atoms in a factor that is still multiplied out
_MAX_BROADCAST = 6  # parts, which are compared in pairs; more are nested
_MAX_SEARCHED = 64  # nested parts, for one that a broadcast already has


class Kind(StrEnum):
    SYMBOL = "symbol"
    FLOOR_DIV = "floordiv"  # 0 for a divisor of 0
    MIN = "min"
    MAX = "max"
    BROADCAST = "broadcast"  # of dims that are each 1 or the result
    GROUP = "group"  # a long factor in brackets, as products of sums grow exponentially


class Atom:
    """A factor of a term: a symbol, or an operation that polynomials cannot express."""

    __slots__ = ("args", "high", "key", "kind", "low", "name", "samples")

    def __init__(
        self, kind: Kind, args: tuple[Dim, ...], low: int, high: int, name: str = ""
    ) -> None:
        self.kind, self.args, self.name = kind, args, name
        self.low, self.high = low, high
        # A digest orders and compares atoms in constant time, and alike in every process.
        self.key = _digest((kind.value, name, [_key(arg) for arg in args]))
        # Its values at a few inputs. They refute most false claims before a proof is sought.
        self.samples: tuple[int, ...]
        if kind is Kind.SYMBOL:
            self.samples = 0, 1, 2 + self.key[0] % 8, 10 + self.key[1], MAX_SYMBOL - self.key[2]
        else:
            points = zip(*(_samples(terms_of(arg)) for arg in args), strict=True)
            self.samples = tuple(_apply(kind, point) for point in points)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


Monomial: TypeAlias = tuple[Atom, ...]  # sorted by key; a power repeats its atom
Terms: TypeAlias = dict[Monomial, int]


class Expr:
    """A sum of terms, each a coefficient times a product of atoms."""

    __slots__ = ("high", "key", "low", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items(), key=lambda term: [a.key for a in term[0]]))
        self.key = _digest([([a.key for a in atoms], c) for atoms, c in self.terms.items()])
        self.low, self.high = _bounds(terms)

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression is, if it is nothing more."""
        (atoms, coefficient), *rest = self.terms.items()
        return atoms[0] if not rest and coefficient == 1 and len(atoms) == 1 else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __bool__(self) -> bool:
        raise TypeError(f"the value of {self} is not known at compile time")

    def __add__(self, other: Dim) -> Dim:
        return _add(self, _as_dim(other), 1)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, _as_dim(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, _as_dim(other), -1)

    def __rsub__(self, other: Dim) -> Dim:
        return _add(_as_dim(other), self, -1)

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_div(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_div(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - floor_div(self, other) * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - floor_div(other, self) * self

    def __repr__(self) -> str:
        """For messages, which would be unreadable with every part of a wide dim."""
        return _format(self, _PRINT_DEPTH, brief=True)

    def spelled_out(self) -> str:
        """With all its terms and parts, though not to any depth."""
        return _format(self, _PRINT_DEPTH, brief=False)


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]


def symbol(name: str) -> Expr:
    return _atom(Kind.SYMBOL, (), 0, MAX_SYMBOL, name)


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): operator.index(dim)}


def bounds(dim: Dim) -> tuple[int, int]:
    return (dim.low, dim.high) if isinstance(dim, Expr) else (dim, dim)


def symbols_in(dim: Dim) -> set[str]:
    seen: set[Atom] = set()
    for atom in new_atoms(dim, seen):
        seen.add(atom)
    return {atom.name for atom in seen if atom.kind is Kind.SYMBOL}


def concrete(dims: Iterable[Dim]) -> tuple[int, ...]:
    """Dims where none can be symbolic, as in an operator's attributes at run time."""
    return tuple(map(operator.index, dims))  # type: ignore[arg-type]


def open_sizes(dims: Iterable[object]) -> tuple[int, ...]:
    """Dims as GraphEngine writes them, with -1 for each that is dynamic."""
    return tuple(dim if isinstance(dim, int) else -1 for dim in dims)


def total(dims: Iterable[Dim]) -> Dim:
    """As `sum`, which would build every partial sum."""
    return _sum(term for dim in dims for term in terms_of(dim).items())


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def floor_div(a: Dim, b: Dim) -> Dim:
    if not isinstance(b, Expr):
        if (b := operator.index(b)) == 0:
            return 0
        if not isinstance(a, Expr):
            return operator.index(a) // b
        return _divide_by_constant(a, b) if b > 0 else floor_div(-a, -b)
    for divisor in dict.fromkeys((_as_factor(b), b)):
        if (quotient := _exact_quotient(a, divisor)) is not None:
            return quotient
    low, high = bounds(a)
    limit = max(abs(low), abs(high))
    return _atom(Kind.FLOOR_DIV, (a, b), 0 if low >= 0 and b.low >= 0 else -limit, limit)


def missing_factor(whole: Sequence[Dim], part: Iterable[Dim]) -> Dim:
    """The dim that completes a shape. Common dims cancel first, so an empty one leaves it alone."""
    old, new = list(whole), []
    for dim in part:
        if dim in old:
            old.remove(dim)
        else:
            new.append(dim)
    return floor_div(product(old), product(new))


def ceil_div(a: Dim, b: Dim) -> Dim:
    """For a positive divisor."""
    return floor_div(a + b - 1, b)


def minimum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a if a <= b else b
    if provably_le(a, b):
        return a
    if provably_le(b, a):
        return b
    (low_a, high_a), (low_b, high_b) = bounds(a), bounds(b)
    return _atom(Kind.MIN, _ordered((a, b)), min(low_a, low_b), min(high_a, high_b))


def maximum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return b if a <= b else a
    if provably_le(a, b):
        return b
    if provably_le(b, a):
        return a
    (low_a, high_a), (low_b, high_b) = bounds(a), bounds(b)
    return _atom(Kind.MAX, _ordered((a, b)), max(low_a, low_b), max(high_a, high_b))


def distance(a: Dim, b: Dim) -> Dim:
    return maximum(a - b, b - a)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The dim that a and b broadcast to, given that they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    return _broadcast(a, b)


@lru_cache(maxsize=1024)
def _broadcast(a: Expr, b: Expr) -> Dim:
    left, right = broadcast_parts(a, _MAX_SEARCHED), broadcast_parts(b, _MAX_SEARCHED)
    if right <= left:
        return a
    if left <= right:
        return b
    parts = {*_args(a, Kind.BROADCAST), *_args(b, Kind.BROADCAST)}
    # Beside d, the length of a cut such as [:limit] or [-1:] can only be d or 1.
    for part in _ordered(parts):
        if any(_is_capped(part, other) for other in parts - {part}):
            parts.remove(part)
    if len(parts) == 1:
        return parts.pop()
    if len(parts) > _MAX_BROADCAST:
        parts = {a, b}
    return _atom(Kind.BROADCAST, _ordered(parts), 0, max(bounds(part)[1] for part in parts))


def broadcast_parts(dim: Dim, most: int | None = None) -> set[Dim]:
    """The dims that have been broadcast to give this one, or else the dim itself.

    Once it has seen `most`, it leaves the nested ones whole.
    """
    seen, stack, nested = {dim}, [dim], set[Dim]()
    while stack and (most is None or len(seen) < most):
        if len(args := _args(part := stack.pop(), Kind.BROADCAST)) > 1:
            nested.add(part)
            stack += (inner := set(args) - seen)
            seen |= inner
    return seen - nested


def provably_le(a: Dim, b: Dim) -> bool:
    """True if a <= b for all inputs. False proves nothing."""
    if isinstance(a, int) and isinstance(b, int):
        return a <= b
    if bounds(a)[1] <= bounds(b)[0]:
        return True
    return _provably_le(_as_dim(a), _as_dim(b))


def evaluate(dim: Dim, values: Mapping[str, int], memo: dict[Atom, int] | None = None) -> int:
    """The value of a dim, given those of its symbols."""
    if isinstance(dim, int):
        return dim
    known = {} if memo is None else memo

    def value_of(dim: Dim) -> int:
        return sum(c * math.prod(known[a] for a in atoms) for atoms, c in terms_of(dim).items())

    for atom in new_atoms(dim, known):
        if atom.kind is Kind.SYMBOL:
            known[atom] = values[atom.name]
        else:
            known[atom] = _apply(atom.kind, [value_of(arg) for arg in atom.args])
    return value_of(dim)


def new_atoms(dim: Dim, done: Container[Atom]) -> Iterator[Atom]:
    """The atoms within a dim, innermost first. The caller adds each to `done` as it comes.

    Atoms nest as deep as a graph is long, which is too deep for recursion.
    """

    def missing(*dims: Dim) -> list[Atom]:
        return [a for dim in dims for atoms in terms_of(dim) for a in atoms if a not in done]

    stack = missing(dim)
    while stack:
        if stack[-1] in done:
            stack.pop()
        elif inner := missing(*stack[-1].args):
            stack += inner
        else:
            yield stack.pop()


def _apply(kind: Kind, args: Sequence[int]) -> int:
    match kind:
        case Kind.FLOOR_DIV:
            return args[0] // args[1] if args[1] else 0
        case Kind.MIN:
            return min(args)
        case Kind.MAX:
            return max(args)
        case Kind.BROADCAST:
            return max(args) * min(1, *args)
    return args[0]


def _bounds(terms: Terms) -> tuple[int, int]:
    least = most = 0
    for atoms, coefficient in terms.items():
        low = high = coefficient
        for atom in atoms:
            corners = (low * atom.low, low * atom.high, high * atom.low, high * atom.high)
            low, high = min(corners), max(corners)
        least += low
        most += high
    return least, most


def _samples(terms: Terms) -> list[int]:
    totals = [0] * _SAMPLE_COUNT
    for atoms, coefficient in terms.items():
        term = [coefficient] * _SAMPLE_COUNT
        for atom in atoms:
            term = list(map(operator.mul, term, atom.samples))
        totals = list(map(operator.add, totals, term))
    return totals


def _digest(structure: object) -> bytes:
    return blake2b(ascii(structure).encode(), digest_size=16).digest()


def _key(dim: Dim) -> bytes:
    return dim.key if isinstance(dim, Expr) else b"#%d" % dim


def _ordered(dims: Iterable[Dim]) -> tuple[Dim, ...]:
    return tuple(sorted(dims, key=_key))


def _atom(kind: Kind, args: tuple[Dim, ...], low: int, high: int, name: str = "") -> Expr:
    return Expr({(Atom(kind, args, low, high, name),): 1})


def _args(dim: Dim, kind: Kind) -> tuple[Dim, ...]:
    """The operands of a dim that is an atom of this kind, or else the dim itself."""
    atom = dim.atom if isinstance(dim, Expr) else None
    return atom.args if atom and atom.kind is kind else (dim,)


@lru_cache(maxsize=4096)
def _is_capped(dim: Dim, other: Dim) -> bool:
    """Whether `dim` is at most `other`, and is 0 only if that is."""
    args = _args(dim, Kind.MIN)
    if other in args and any(isinstance(a, int) and a > 0 for a in args):
        return True
    if any(map(operator.gt, _samples(terms_of(dim)), _samples(terms_of(other)))):
        return False
    return provably_le(dim, other) and provably_le(minimum(other, 1), dim)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Terms:
    total: Terms = {}
    for atoms, coefficient in terms:
        total[atoms] = total.get(atoms, 0) + coefficient
    return {atoms: c for atoms, c in total.items() if c}


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total = _collect(terms)
    return Expr(total) if any(total) else total.get((), 0)


def _as_dim(dim: Dim) -> Dim:
    """NumPy's integers become Python's."""
    return dim if isinstance(dim, Expr) else operator.index(dim)


def _scaled(dim: Dim, factor: int) -> list[tuple[Monomial, int]]:
    return [(atoms, c * factor) for atoms, c in terms_of(dim).items()]


@lru_cache(maxsize=1024)
def _add(a: Dim, b: Dim, sign: int) -> Dim:
    return a if b == 0 else _sum([*terms_of(a).items(), *_scaled(b, sign)])


@lru_cache(maxsize=1024)
def _multiply(a: Expr, b: Dim) -> Dim:
    if isinstance(b, Expr):
        return _expand(_as_factor(a), _as_factor(b))
    return a if b == 1 else _sum(_scaled(a, b))


def _as_factor(dim: Expr) -> Expr:
    if sum(map(len, dim.terms)) <= _MAX_EXPANDED:
        return dim
    return _atom(Kind.GROUP, (dim,), dim.low, dim.high)


def _expand(a: Dim, b: Dim) -> Dim:
    return _sum(
        (tuple(sorted(m + n, key=lambda atom: atom.key)), c * d)
        for m, c in terms_of(a).items()
        for n, d in terms_of(b).items()
    )


def _exact_quotient(a: Dim, b: Expr) -> Dim | None:
    """a / b by long division, if it leaves no remainder."""

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(terms_of(dim).items(), key=lambda t: (len(t[0]), [x.key for x in t[0]]))

    divisor_atoms, divisor = leading(b)
    quotient: Dim = 0
    while a != 0:
        atoms, coefficient = leading(a)
        rest = list(atoms)
        for atom in divisor_atoms:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % divisor:
            return None
        step = _sum([(tuple(rest), coefficient // divisor)])
        quotient, a = quotient + step, a - _expand(step, b)
    return quotient


@lru_cache(maxsize=1024)
def _divide_by_constant(a: Expr, divisor: int) -> Dim:
    whole = _sum((m, c // divisor) for m, c in a.terms.items() if not m or c % divisor == 0)
    rest = a - whole * divisor
    low, high = (bound // divisor for bound in bounds(rest))
    if isinstance(rest, int) or low == high:
        return whole + low
    common = math.gcd(divisor, *(c for atoms, c in rest.terms.items() if atoms))
    if common > 1:
        return whole + floor_div(
            _sum((m, c // common) for m, c in rest.terms.items()), divisor // common
        )
    offset = rest.terms.get((), 0)
    match _args(rest - offset, Kind.FLOOR_DIV):
        # Strided layers nest their divisions. One divisor for very many would not fit 64 bits.
        case (inner, int(inner_divisor)) if inner_divisor * divisor <= MAX_SYMBOL:
            return whole + floor_div(inner + offset * inner_divisor, inner_divisor * divisor)
    return whole + _atom(Kind.FLOOR_DIV, (rest, divisor), low, high)


@lru_cache(maxsize=1024)
def _provably_le(a: Dim, b: Dim) -> bool:
    return _provably_natural([*terms_of(b).items(), *_scaled(a, -1)], _PROOF_DEPTH)


def _provably_natural(summands: Iterable[tuple[Monomial, int]], depth: int) -> bool:
    """Prove that a sum is not negative. Most are decided without the cost of a canonical form."""
    low, high = _bounds(terms := _collect(summands))
    if low >= 0 or high < 0 or depth == 0:
        return low >= 0
    return min(_samples(terms)) >= 0 and _natural_by_cases(Expr(terms), depth)


@lru_cache(maxsize=4096)
def _natural_by_cases(dim: Expr, depth: int) -> bool:
    """Prove dim >= 0 by cases on an atom that appears linearly."""
    linear = [(m, c) for m, c in dim.terms.items() if len(m) == 1 and m[0].kind is not Kind.SYMBOL]
    for (atom,), c in linear if len(linear) <= _PROOF_WIDTH else linear[:1]:
        if atom.kind in (Kind.MIN, Kind.MAX):
            rest = [*dim.terms.items(), ((atom,), -c)]
            cases = (_provably_natural(rest + _scaled(arg, c), depth - 1) for arg in atom.args)
            if all(cases) if (atom.kind is Kind.MIN) == (c > 0) else any(cases):
                return True
        elif atom.kind is Kind.FLOOR_DIV and isinstance(k := atom.args[1], int):
            rest = [*_scaled(dim, k), ((atom,), -c * k), ((), k - 1)]
            worst = atom.args[0] - (k - 1 if c > 0 else 0)  # k times the quotient
            if _provably_natural(rest + _scaled(worst, c), depth - 1):
                return True
    return False


@lru_cache(maxsize=4096)
def _format_atom(atom: Atom, depth: int, brief: bool) -> str:
    if atom.kind is Kind.SYMBOL:
        return atom.name
    if depth == 0:
        return "..."
    if brief and atom.kind is Kind.BROADCAST and _width(atom) > _BRIEF_PARTS:
        return f"{atom.kind}(...)"
    args = ", ".join(_format(arg, depth - 1, brief) for arg in atom.args)
    text = f"({args})" if atom.kind is Kind.GROUP else f"{atom.kind}({args})"
    return text if depth == 1 or len(text) <= _PRINT_WIDTH else _format_atom(atom, depth - 1, brief)


def _width(atom: Atom) -> int:
    """How many parts a broadcast has, or at least those of a broadcast within it."""
    return sum(len(_args(arg, Kind.BROADCAST)) for arg in atom.args)


def _format(dim: Dim, depth: int, brief: bool) -> str:
    text, terms = "", sorted(terms_of(dim).items(), key=lambda term: not term[0])
    shown = _BRIEF_TERMS // 2 if brief and len(terms) > _BRIEF_TERMS else len(terms)
    for atoms, c in terms[:shown]:
        factors = sorted(_format_atom(atom, depth, brief) for atom in atoms)
        if abs(c) != 1 or not atoms:
            factors.insert(0, str(abs(c)))
        text += (" - " if c < 0 else " + ") + "*".join(factors)
    if shown < len(terms):
        text += f" + {len(terms) - shown} more terms"
    return text[3:] if text.startswith(" + ") else "-" + text[3:]
