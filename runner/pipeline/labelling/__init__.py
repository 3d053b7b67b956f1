"""Having a teacher write the text of recordings, and keeping what can be believed."""
