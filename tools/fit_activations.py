"""Fit the approximations behind the activation kernels.

    python tools/fit_activations.py > daskelm/maths/features/coefficients.py

Each function is fitted as P(u) / Q(u) to least relative (for cos, absolute) error on Chebyshev
nodes, in 60-digit arithmetic. The fit is linearised by dividing through by the previous Q
(Sanathanan and Koerner), and pushed towards the minimax by reweighting with the error (Lawson).
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp

mp.mp.dps = 60
NODES, ROUNDS = 160, 12


def fit(
    f: Callable[[Any], Any], end: float, top: int, bottom: int, relative: bool
) -> tuple[list[float], list[float], float]:
    """P and Q, highest power first, and their largest error for u between 0 and `end`."""
    nodes = [end * (1 - mp.cospi((i + mp.mpf(0.5)) / NODES)) / 2 for i in range(NODES)]
    values = [f(u) for u in nodes]
    units = [abs(value) if relative else 1 for value in values]
    emphasis, q = [mp.mpf(1)] * NODES, [mp.mpf(1)]
    for _ in range(ROUNDS):
        rows, right = [], []
        for u, value, unit, weight in zip(nodes, values, units, emphasis, strict=True):
            factor = mp.sqrt(weight) / (unit * mp.polyval(q, u))
            rows.append(
                [factor * u**k for k in range(top, -1, -1)]
                + [-factor * value * u**k for k in range(bottom, 0, -1)]
            )
            right.append(factor * value)
        solution = list(mp.qr_solve(mp.matrix(rows), mp.matrix(right))[0])
        p, q = solution[: top + 1], [*solution[top + 1 :], mp.mpf(1)]
        errors = [
            abs(mp.polyval(p, u) / mp.polyval(q, u) - value) / unit
            for u, value, unit in zip(nodes, values, units, strict=True)
        ]
        worst = max(errors)
        emphasis = [w * mp.sqrt(e / worst) for w, e in zip(emphasis, errors, strict=True)]
    return [float(c) for c in p], [float(c) for c in q], float(worst)


def over_root(f: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda u: f(mp.sqrt(u)) / mp.sqrt(u)


def literal(coefficients: list[float], indent: int) -> str:
    lines = "".join(f"{' ' * (indent + 4)}{c!r},\n" for c in coefficients)
    return f"(\n{lines}{' ' * indent})"


def print_odd(name: str, f: Callable[[Any], Any], **forms: tuple[float, int, int]) -> None:
    print(f"\n# (limit, P, Q): {name.lower()}(z) = z P(z²) / Q(z²), with z clipped to ±limit.")
    print(f"{name} = {{")
    for precision, (limit, top, bottom) in forms.items():
        p, q, error = fit(over_root(f), limit**2, top, bottom, relative=True)
        print(f'    "{precision}": (  # error {error:.0e}\n        {limit},')
        print(f"        {literal(p, 8)},\n        {literal(q, 8)},\n    ),")
    print("}")


def print_polynomial(
    name: str, meaning: str, f: Callable[[Any], Any], end: float, **degrees: int
) -> None:
    print(f"\n# {meaning}\n{name} = {{")
    for precision, degree in degrees.items():
        p, _, error = fit(f, end, degree, 0, relative=False)
        print(f'    "{precision}": {literal(p, 4)},  # error {error:.0e}')
    print("}")


if __name__ == "__main__":
    print('"""Polynomials, highest power first. Written by tools/fit_activations.py."""')
    print_odd("ERF", mp.erf, float32=(3.9, 5, 5), float64=(5.9, 12, 12))
    print_odd("TANH", mp.tanh, float32=(8.7, 4, 4), float64=(18.5, 9, 9))
    print_polynomial(
        "COS",
        "cos(2πt) = P(t²) for t from -1/2 to 1/2.",
        lambda u: mp.cospi(2 * mp.sqrt(u)),
        0.25,
        float32=6,
        float64=10,
    )
    print_polynomial(
        "EXP",
        "exp(-u) = P(u)⁶⁴ for u from 0 to 36.",
        lambda u: mp.exp(-u / 64),
        36,
        float32=6,
        float64=11,
    )
    print_polynomial(
        "ASIN",
        "asin(z) = z P(z²) for z from 0 to 1/2.",
        over_root(mp.asin),
        0.25,
        float32=5,
        float64=12,
    )
