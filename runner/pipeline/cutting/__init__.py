"""The stage that finds rough text in long recordings, and cuts them into utterances."""
