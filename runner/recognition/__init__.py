"""Recognising speech with the vosk package, and making the folders that it loads."""
