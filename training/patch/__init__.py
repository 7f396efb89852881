"""A patch around LLaMA-Factory's trainer: the same loss and gradients from the same pack, in less time."""
