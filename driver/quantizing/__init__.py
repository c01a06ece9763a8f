"""Post-training quantisation: measures a float network on sample inputs, and restates it in int8."""
