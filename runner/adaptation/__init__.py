"""The steps of adapting a Vosk model, before and after its training."""
