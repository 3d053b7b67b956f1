"""The arrays and algorithms behind `LanguageModel`. Words are numbers here."""
