"""Some of the sample's tools as Python functions, for `toolgen-kit agent --functions`. Their data is made up."""

_SKIES = {"lisbon": ("rain", 17), "oslo": ("rain", 9), "cairo": ("sun", 31)}
_PER_DOLLAR = {"USD": 1.0, "EUR": 0.924, "GBP": 0.79}
_PARCELS = {"7741": "out for delivery", "5120": "at the depot"}
_FILMS = {"alien": 1979, "jaws": 1975}


def forecast(city: str) -> dict[str, object]:
    sky, high = _SKIES[city.lower()]
    return {"sky": sky, "high": high}


def convert_currency(amount: float, is_from: str, to: str) -> dict[str, float]:
    return {"result": round(amount / _PER_DOLLAR[is_from] * _PER_DOLLAR[to], 2)}


def track_parcel(id: str) -> dict[str, str]:
    return {"status": _PARCELS[str(id)]}


def movie_info(title: str) -> dict[str, int]:
    return {"year": _FILMS[title.lower()]}
