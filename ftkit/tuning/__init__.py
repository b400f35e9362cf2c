"""Search for a classifier's best options."""
