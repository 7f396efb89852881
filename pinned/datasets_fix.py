"""Make datasets 4.0 work on Python 3.14. LLaMA-Factory 0.9.5 accepts no later version of it."""

from collections.abc import Iterable
from typing import Any


def mend_datasets() -> None:
    """Let datasets fingerprint a dict. Its pickler overrides a method to which Python 3.14 passes one more argument."""
    import datasets
    from datasets.utils._dill import Pickler

    def in_key_order(pickler: Any, items: Iterable[tuple[Any, Any]], *context: Any) -> None:
        super(Pickler, pickler)._batch_setitems(sorted(items, key=lambda item: repr(item[0])), *context)

    if datasets.__version__.startswith("4.0."):
        Pickler._batch_setitems = in_key_order
