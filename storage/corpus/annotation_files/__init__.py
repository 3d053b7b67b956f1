"""Reading the subtitles, TextGrid, ELAN or CTM file that lies beside a recording."""
