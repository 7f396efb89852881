"""One page that shows a data folder."""
