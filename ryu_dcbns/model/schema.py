"""The base class and field types of every input schema."""

import difflib
import re
import unicodedata
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ryu_dcbns.model.errors import InvalidInputError

MAX_PROBLEMS_SHOWN = 5
# The tags of a union's scalar and structured forms. Pydantic puts them in an error's path, and `parse` removes them.
UNION_TAGS = ("<scalar>", "<structure>")

# The keys and list indexes that lead from the root of a document to one of its values.
type FieldPath = tuple[str | int, ...]
# Returns the number of the line on which the value at a path is written, if that is known.
type LineFinder = Callable[[FieldPath], int | None]


class FieldError(ValueError):
    """An invalid value that is detected outside its own field's validator, with the path of that field."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


def format_location(source: str, line: int | None) -> str:
    return source if line is None else f"{source}, line {line}"


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _normalize_name(value: object) -> object:
    """Accept an integer as a name, and read typographic spaces such as U+00A0 as plain spaces."""
    if not isinstance(value, str):
        return str(value) if type(value) is int else value
    if value.isprintable():
        return value
    text = "".join(" " if unicodedata.category(char) == "Zs" else char for char in value).strip()
    if not text.isprintable():
        raise ValueError("should contain printable characters only")
    return text


def accept_spellings(spellings: dict[str, Any]) -> BeforeValidator:
    def normalize_spelling(value: object) -> object:
        return spellings.get(str(value).strip().lower(), value) if isinstance(value, (str, int)) else value

    return BeforeValidator(normalize_spelling, json_schema_input_type=str | int)


NOT_BOOLEAN = BeforeValidator(_reject_boolean)
Amount = Annotated[float, Field(ge=0, le=1e9), NOT_BOOLEAN]
PositiveAmount = Annotated[float, Field(gt=0, le=1e9), NOT_BOOLEAN]
Name = Annotated[str, Field(min_length=1, max_length=200, strict=True), BeforeValidator(_normalize_name)]


class Schema(BaseModel):
    """An immutable input that rejects unknown fields."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    @classmethod
    def parse(cls, document: object, source: str = "", find_line: LineFinder = lambda path: None) -> Self:
        """Validate `document`, or raise `InvalidInputError` that names `source` and the line of each problem."""
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            problems: list[str] = []
            for problem in error.errors()[:MAX_PROBLEMS_SHOWN]:
                problem["loc"] = tuple(step for step in problem["loc"] if step not in UNION_TAGS)
                line = find_line(problem["loc"] + getattr(problem.get("ctx", {}).get("error"), "path", ()))
                # Only the first problem names the source.
                location = (f"line {line}" if line else "") if problems else format_location(source, line)
                problems.append(": ".join(filter(None, (location, cls._describe_problem(problem)))))
            if error.error_count() > MAX_PROBLEMS_SHOWN:
                problems.append(f"and {error.error_count() - MAX_PROBLEMS_SHOWN} more")
            raise InvalidInputError("; ".join(problems)) from None

    @classmethod
    def _list_fields_at(cls, path: list[str | int]) -> list[str]:
        schema = cls.model_json_schema()
        fields = schema["properties"]
        for step in path:
            if nested := re.search(r"#/\$defs/(\w+)", str(fields.get(step))):
                fields = schema["$defs"][nested[1]].get("properties", {})
        return sorted(fields)

    @classmethod
    def _describe_problem(cls, problem: Any) -> str:
        path = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            *parents, field_name = problem["loc"]
            close_names = difflib.get_close_matches(str(field_name)[:100].lower(), cls._list_fields_at(parents), n=1)
            return f"unknown field {path[:100]!r}" + (f" (did you mean {close_names[0]!r}?)" if close_names else "")
        if problem["type"] == "missing":
            return f"{path} is required"
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if problem["type"] == "model_type":
            message = "should be an object with named fields"
        if isinstance(problem["input"], str | int | float):
            message += f", got {problem['input']!r:.60}"
        return f"{path}: {message}" if path else message
