"""Generated scenes that are as hard as real footage, on which the built-in model trains."""
