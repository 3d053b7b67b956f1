"""What happens to features before a network sees them."""
