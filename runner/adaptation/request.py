"""What `descant adapt` is asked."""

from dataclasses import dataclass

from runner.recognition.request import ModelRequest


@dataclass(frozen=True)
class Request(ModelRequest):
    model: str
    keep: str | None
    lm_weight: float
    strength: float

    @property
    def changes_graph(self) -> bool:
        return bool(self.lexicon or self.lm)
