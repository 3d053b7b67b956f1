"""The models that write text for audio that has none. Only this package imports the extra `teacher`."""
