"""Read the option `augment`."""

from collections.abc import Mapping, Sequence

from toolgen_kit.records.made_up import DISTRACTORS, MISSING_ARGUMENT, NO_FUNCTION, PARALLEL, RENAMED
from toolgen_kit.storage.errors import UsageError

Augment = str | Sequence[str] | Mapping[str, float]
SHARES = {NO_FUNCTION: 0.6, DISTRACTORS: 0.4, PARALLEL: 0.5, MISSING_ARGUMENT: 1.0, RENAMED: 0.2}
DEFAULT_KINDS = NO_FUNCTION, DISTRACTORS, PARALLEL
"""Those that raised their held-out score in `benchmarks/judgement.py`."""


def read_shares(augment: Augment) -> dict[str, float]:
    """Return the share of the records to try for each kind that is on. A given share wins over that of `all`."""
    if isinstance(augment, Mapping):
        augment = [f"{kind}={share}" for kind, share in augment.items()]
    settings = [augment] if isinstance(augment, str) else augment
    if "none" in settings and len(settings) > 1:
        raise UsageError("--augment none contradicts the other --augment; give only one of them")
    shares = dict(SHARES) if "all" in settings else {}
    for setting in settings:
        kind, has_share, share = setting.partition("=")
        if kind in SHARES:
            shares[kind] = _share(share, kind) if has_share else SHARES[kind]
        elif setting not in ("all", "none"):
            kinds = ", ".join(SHARES)
            raise UsageError(f"--augment has no kind {setting!r}; give `all`, `none`, or one of {kinds}")
    return {kind: share for kind, share in shares.items() if share}


def _share(text: str, kind: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"the share of {kind} is {text!r}; give a number from 0 to 1, as in --augment {kind}=0.3")
