"""Tell how much more memory this process may use."""

from pathlib import Path

import psutil
import torch

# A container's limit, under cgroup version 2 and version 1. psutil reports the whole machine's memory.
_LIMIT_FILES = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_bytes(device: torch.device, processes: int = 1) -> int:
    """On a CPU, the memory is shared by `processes`. Other devices than CUDA's count as having none to spare."""
    if device.type == "cuda":
        unused, total = torch.cuda.mem_get_info(device)
        allowed = int(torch.cuda.get_per_process_memory_fraction(device) * total)
        return min(unused + torch.cuda.memory_reserved(device), allowed) - torch.cuda.memory_allocated(device)
    if device.type != "cpu":
        return 0
    used = psutil.Process().memory_info().rss
    limits = (path.read_text().strip() for path in _LIMIT_FILES if path.is_file())
    within_limits = [int(limit) // processes - used for limit in limits if limit != "max"]
    return int(min([psutil.virtual_memory().available // processes, *within_limits]))
