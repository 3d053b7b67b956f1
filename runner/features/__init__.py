"""Making feature stores, from tables or from audio, and checking their values."""
