"""What `descant build` is asked."""

from dataclasses import dataclass

from runner.recognition.request import ModelRequest


@dataclass(frozen=True)
class Request(ModelRequest):
    noise: str | None
    preset: str | None
    network: str | None
