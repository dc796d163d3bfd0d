"""Size expressions as source text. Parts are ordered by their text, so equal expressions always read the same."""

import zlib
from collections.abc import Callable

from graphlang.dims.expr import ZERO, Atom, Cond, Dim, Symbol, all_atoms

MAX_SPELLED = 30


def has_label(atom: Atom) -> bool:
    """Whether messages show the atom by a name."""
    return atom.is_long or (atom.abbreviated and atom.length > MAX_SPELLED)


class Notation:
    """`name` gives the names of symbols and of abbreviated atoms. Without it, the text is for a message."""

    def __init__(self, name: Callable[[Atom], str] | None = None) -> None:
        self.name = name or self._own_name
        self.is_named: Callable[[Atom], bool] = (lambda atom: atom.abbreviated) if name else has_label

    def _own_name(self, atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return atom.name
        for part in all_atoms(atom.dim, lambda part: not part.label):
            if has_label(part) and not part.label:
                part.label = f"size_{zlib.crc32(self.definition(part).encode()) % 16**4:04x}"
        return atom.label

    def show(self, value: Dim | Cond) -> str:
        return self._sum(value) if isinstance(value, Dim) else self._cond(value)

    def definition(self, atom: Atom) -> str:
        if atom.kind == "div":
            return self._division(atom, "//")
        args = [self.show(arg) for arg in atom.args]
        return f"{atom.kind}({', '.join(args if atom.kind == 'where' else sorted(args))})"

    def _atom(self, atom: Atom) -> str:
        return self.name(atom) if isinstance(atom, Symbol) or self.is_named(atom) else self.definition(atom)

    def _is_infix(self, atom: Atom) -> bool:
        return atom.kind == "div" and not self.is_named(atom)

    def _division(self, atom: Atom, sign: str) -> str:
        return f" {sign} ".join(self.operand(arg) for arg in atom.dims)

    def operand(self, value: Dim | Cond) -> str:
        """Text that is safe beside any operator."""
        simple = isinstance(value, Dim) and (
            (value.atom and not self._is_infix(value.atom)) or (value.constant or -1) > 0
        )
        return self.show(value) if simple or value == 0 else f"({self.show(value)})"

    def _sum(self, value: Dim) -> str:
        terms: list[tuple[int, list[tuple[str, bool]]]] = []  # a factor, and parts that may need brackets
        for atom in reversed(value.atoms):
            if self._is_infix(atom) and (times := _remainders(value, atom)):
                top, bottom = atom.dims
                value -= (top - bottom * atom.dim) * times
                terms.append((times, [(self._division(atom, "%"), True)]))
        for monomial, factor in (value - value.offset).terms.items():
            terms.append((factor, sorted((self._atom(atom), self._is_infix(atom)) for atom in monomial)))
        signed = []
        for factor, parts in terms:
            bare = len(parts) == 1 and abs(factor) == 1
            texts = [f"({text})" if infix and not bare else text for text, infix in parts]
            signed.append(
                (factor < 0, " * ".join([str(abs(factor))] * (abs(factor) != 1) + texts), bare and parts[0][1])
            )
        signed.sort()
        if value.offset or not signed:
            leads = value.offset > 0 and bool(signed) and signed[0][0]
            signed.insert(0 if leads else len(signed), (value.offset < 0, str(abs(value.offset)), False))
        negative, text, infix = signed[0]
        first = text if not negative else f"-({text})" if infix else f"-{text}"
        return first + "".join(f" {'-' if minus else '+'} {part}" for minus, part, _ in signed[1:])

    def _cond(self, cond: Cond) -> str:
        if cond.constant is not None:
            return str(cond.constant)
        if cond.kind in ("and", "or"):
            parts = [f"({self._cond(part)})" if part.parts else self._cond(part) for part in cond.parts]
            return f" {cond.kind} ".join(sorted(parts))
        if cond.kind != "ge":
            return min(
                (self._comparison(d, "==" if cond.kind == "eq" else "!=") for d in (cond.dim, -cond.dim)), key=_plain
            )
        strict = cond.dim + 1
        forms = [(cond.dim, ">="), (-cond.dim, "<=")]
        if strict.offset == 0:
            forms = [(strict, ">"), (-strict, "<")]
        rising = all(factor > 0 for monomial, factor in cond.dim.terms.items() if monomial)
        return self._comparison(*forms[0 if rising else 1])

    def _comparison(self, difference: Dim, sign: str) -> str:
        if any(self._is_infix(atom) and _remainders(difference, atom) for atom in difference.atoms):
            left = difference - difference.offset
        else:
            left = sum((Dim({m: factor}) for m, factor in difference.terms.items() if m and factor > 0), ZERO)
        return f"{self._sum(left)} {sign} {self._sum(left - difference)}"


def _plain(text: str) -> tuple[int, bool, str]:
    return text.count("-"), text[0].isdigit(), text


def _remainders(value: Dim, quotient: Atom) -> int:
    """How many times `value` holds the remainder that goes with `quotient`, if that is the shorter way to write it."""
    top, bottom = quotient.dims
    times = value.split(-bottom * quotient.dim)[0].constant or 0
    rest = value - (top - bottom * quotient.dim) * times
    gone = all(monomial not in rest.terms for monomial in top.terms if monomial)
    return times if gone and quotient not in rest.atoms else 0
