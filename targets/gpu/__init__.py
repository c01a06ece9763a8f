"""GPU targets: their names, their facts, and the glue that drives them."""
