"""Matrix products in float32 and bf16, tuned to the thin and the small matrices of a TDNN-F."""
