"""Import LLaMA-Factory's chat templates without the rest of the package, which takes seconds."""

import logging
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

_ALIAS = "_toolgen_llamafactory"


@cache
def templates() -> Any:
    """Return the module `llamafactory.data.template`, imported under an alias with stubs for its dependencies.

    Its packages' `__init__`, its image plugins and its logger would each import torch. Text needs none of them.
    """
    if (spec := find_spec("llamafactory")) is None or spec.origin is None:
        raise ModuleNotFoundError(name="llamafactory")
    root = Path(spec.origin).parent
    log = logging.getLogger(__name__)
    logger = SimpleNamespace(info_rank0=log.debug, warning_rank0=log.warning)
    modules: dict[str, dict[str, Any]] = {
        "": {"__path__": []},
        ".extras": {"logging": SimpleNamespace(get_logger=lambda name: logger)},
        ".data": {"__path__": [str(root / "data")]},
        ".data.mm_plugin": {"get_mm_plugin": lambda *_, **__: None},
    }
    for name, contents in modules.items():
        vars(sys.modules.setdefault(_ALIAS + name, ModuleType(_ALIAS + name))).update(contents)
    return import_module(f"{_ALIAS}.data.template")
