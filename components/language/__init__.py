"""Words: lexicons, n-gram language models, and the graph that spells words out in phones."""
