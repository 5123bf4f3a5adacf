"""Asking a model for data of a given type, and checking what comes back."""

import json
import re
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model

_FENCED = re.compile(r"```(?:json)?\n(.*?)```", re.DOTALL)


@lru_cache(maxsize=1024)
def adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


def problems(error: ValidationError) -> str:
    """A validation error in one line, short enough to hand to a model."""
    found = [(".".join(map(str, e["loc"])), e["msg"]) for e in error.errors()[:8]]
    return "; ".join(f"{place}: {message}" if place else message for place, message in found)


class Shape:
    """An output type. Providers want an object at the top, so anything else is wrapped in one."""

    def __init__(self, annotation: Any) -> None:
        self._adapter = adapter(annotation)
        schema = self._adapter.json_schema()
        self._wrapper = None
        if "properties" not in schema:
            self._wrapper = create_model("Answer", value=(annotation, ...))
            schema = self._wrapper.model_json_schema()
        self.schema = json.dumps(schema, ensure_ascii=False)
        # The schema is said in words as well, since some servers ignore the parameter.
        self.instruction = f"Give your answer as JSON alone, matching this schema:\n{self.schema}"

    def parse(self, text: str) -> Any:
        """The value in a reply, or a ValueError that says what is wrong with it."""
        text = text.strip()
        if not text.startswith(("{", "[")) and (fenced := _FENCED.search(text)):
            text = fenced[1].strip()
        try:
            if self._wrapper and re.match(r'\{\s*"value"', text):
                return vars(self._wrapper.model_validate_json(text))["value"]
            return self._adapter.validate_json(text)
        except ValidationError as error:
            raise ValueError(problems(error)) from None


@lru_cache(maxsize=256)
def shape(annotation: Any) -> Shape:
    return Shape(annotation)
