"""Converting units, spelled as sensors spell them."""

import re
import unicodedata
from fractions import Fraction
from functools import cache
from math import lcm
from typing import Any

# To pint, C is a coulomb, F a farad and mb a millibarn. Keys are in lower case, without spaces.
_SPELLINGS = {
    spelling: unit
    for unit, spellings in {
        "degC": "c °c oc degc deg_c deg.c degreesc celsius cel",
        "degF": "f °f of degf deg_f deg.f degreesf fahrenheit",
        "kelvin": "k °k degk",
        "millibar": "mb mbar",
        "hectopascal": "hpa",
        "kilopascal": "kpa",
        "inch_Hg": "inhg",
        "mmHg": "mmhg",
        "percent": "% %rh rh% rh %el pct",
        "ratio": "/",
        "degree": "° deg degt degrees",
        "knot": "kt kts kn knots",
        "km/h": "kph kmh km/hr",
        "m/s": "mps",
        "lux": "lx",
        "dB": "db dba db(a)",
    }.items()
    for spelling in spellings.split()
}


def _spelled(unit: str) -> str:
    unit = unicodedata.normalize("NFKC", unit).strip().replace("−", "-")
    if known := _SPELLINGS.get(unit.lower().replace(" ", "")):
        return known
    return re.sub(r"(?<=[A-Za-z])(-?[1-4])(?![\w.])", r"^\1", unit.replace("μ", "u"))


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry(non_int_type=Fraction)
    for definition in ("ratio = 1", "ppb = 1e-9", "pptv = 1e-12", "ppmv = 1e-6", "ppbv = 1e-9"):
        registry.define(definition)
    return registry


def conversion(given: str, wanted: str) -> list[float]:
    """[a, b, c] such that (a * value + b) / c is in the wanted unit. Raises ValueError if there is none.

    Where they can be, the three are whole numbers, so that 212 °F is exactly 100 °C.
    """
    if _spelled(given) == _spelled(wanted):
        return [1.0, 0.0, 1.0]
    units = [_parsed(given), _parsed(wanted)]
    try:
        zero, one, two = (
            Fraction(_registry().Quantity(Fraction(x), units[0]).m_as(units[1])) for x in range(3)
        )
        linear = abs(two - 2 * one + zero) <= abs(one - zero) / 10**9
    except (TypeError, ValueError, ArithmeticError):
        linear = False
    if not linear:
        raise ValueError(f"{given!r} cannot be turned into {wanted!r} by a scale and an offset")
    divisor = lcm((one - zero).denominator, zero.denominator)
    divisor = divisor if divisor < 10**12 else 1
    return [float((one - zero) * divisor), float(zero * divisor), float(divisor)]


def is_unit(text: str) -> bool:
    try:
        _parsed(text)
    except ValueError:
        return False
    return True


def _parsed(unit: str) -> Any:
    text = _spelled(unit)
    try:
        # Units may come from a file, and pint would work out any tower of powers.
        if len(text) > 40 or re.search(r"\d\W*(\^|\*\*)|\d{3}|\d[eE]", text):
            raise ValueError
        return _registry().parse_units(text)
    except Exception:  # pint's parser raises many kinds
        raise ValueError(
            f"{unit!r} is not a known unit, such as degC, F, hPa, mb, m/s, ug/m3 or ppb"
        ) from None
