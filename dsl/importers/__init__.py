"""Model files, translated into the DSL."""
