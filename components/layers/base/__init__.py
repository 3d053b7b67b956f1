"""What components are built from."""
