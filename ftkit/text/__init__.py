"""Text input: compression -> sources (chunks of lines) -> records -> readers -> corpus (ids)."""
