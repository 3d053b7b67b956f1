"""The operations that plans are made of, for each device."""
