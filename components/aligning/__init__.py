"""Finding a rough text in a long recording, and the times of its words."""
