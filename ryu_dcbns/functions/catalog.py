"""The operator's function catalog: the only source of the commands that functions run."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ryu_dcbns.formats.documents import parse_document
from ryu_dcbns.formats.files import MEGABYTE, decode_text_file, read_bytes
from ryu_dcbns.functions.builtin import BUILTIN_FUNCTIONS
from ryu_dcbns.functions.protocol import check_daemon_url
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.schema import FieldError, Name, Schema

MAX_CATALOG_BYTES = MEGABYTE
MAX_LISTED_NAMES = 20


def _format_variable(value: object) -> object:
    """Accept a number or a list as a variable's value: `[22, 80]` becomes `22, 80`."""
    items = value if isinstance(value, list) else [value]
    return ", ".join(map(str, items)) if all(type(item) in (str, int, float) for item in items) else value


Text = Annotated[str, Field(max_length=65_536, pattern=r"^[^\x00]*$")]
ShellCommand = Annotated[Text, Field(min_length=1)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class FunctionDefinition(Schema):
    """Each command is run by `sh -c` in the function's network namespace, cgroup and working directory."""

    description: Text = ""
    extends: Name | None = Field(None, description="A built-in or earlier function that supplies the omitted fields")
    environment: dict[VariableName, Annotated[Text, BeforeValidator(_format_variable)]] = Field({})
    setup: ShellCommand | None = Field(None, description="Runs to completion once, before `command` first starts")
    command: ShellCommand | None = Field(None, description="The function's process, restarted when it exits")
    ready_text: ShellCommand | None = Field(None, description="Traffic starts once `command` has printed this")
    forwarding: Literal["kernel", "process"] = Field("kernel", description="What copies frames between the ports")
    output: ShellCommand | None = Field(None, description="Prints the function's results for a user")
    output_type: Annotated[str, Field(pattern=r"^[\w.+-]{1,60}/[\w.+-]{1,100}$")] = "text/plain"


class FunctionCatalog(Schema):
    """`functions` holds the built-in ones too, each with its `extends` resolved."""

    functions: dict[Name, FunctionDefinition] = Field({}, validate_default=True)
    daemons: dict[Name, Annotated[str, AfterValidator(check_daemon_url)]] = Field(
        {}, description="By node id, the URL of each daemon that is not the default one"
    )

    @model_validator(mode="after")
    def _resolve_definitions(self) -> Self:
        resolved = {name: FunctionDefinition(**fields) for name, fields in BUILTIN_FUNCTIONS.items()}
        for name, definition in self.functions.items():
            if definition.extends:
                if (base := resolved.get(definition.extends)) is None:
                    message = f"{name!r} extends {definition.extends!r}, which is not built in or defined above it"
                    raise FieldError(message, "functions", name, "extends")
                overrides: dict[str, Any] = {"description": "", **definition.model_dump(exclude_unset=True)}
                overrides["environment"] = base.environment | definition.environment
                definition = base.model_copy(update=overrides)
            if not definition.command:
                raise FieldError(f"function {name!r} needs command or extends", "functions", name)
            resolved[name] = definition
        self.functions.update(resolved)
        return self

    def get_definition(self, name: str) -> FunctionDefinition:
        if name not in self.functions:
            close_names = difflib.get_close_matches(name, self.functions, n=1)
            hint = f" (did you mean {close_names[0]!r}?)" if close_names else ""
            known_names = ", ".join(sorted(self.functions)[:MAX_LISTED_NAMES])
            raise InvalidInputError(f"the function catalog has no {name!r}{hint}; it lists {known_names}")
        return self.functions[name]

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            self.get_definition(name)


def load_catalog(path: str | Path | None) -> FunctionCatalog:
    """Read a YAML or JSON catalog. Without `path`, return the built-in functions."""
    if path is None:
        return FunctionCatalog()
    document, find_line = parse_document(decode_text_file(read_bytes(path, MAX_CATALOG_BYTES), str(path)), str(path))
    return FunctionCatalog.parse(document, str(path), find_line)
