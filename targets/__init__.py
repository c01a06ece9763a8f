"""Where it runs: target descriptions, the memory plan, C glue, linking and loading."""
