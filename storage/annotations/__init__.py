"""Writing words and their times as subtitles, TextGrid, ELAN and CTM. `storage.corpus` reads them."""
