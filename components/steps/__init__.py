"""What layers are lowered to: values, the steps that make them, and the wiring between nodes."""
