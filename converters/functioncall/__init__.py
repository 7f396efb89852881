"""Function-calling conversations, in the layouts in which they are published."""
