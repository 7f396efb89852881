"""What relies on private parts of the libraries. Check this and `training/patch` before you move a pin."""
