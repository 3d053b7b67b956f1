"""From text as people type it to words."""
