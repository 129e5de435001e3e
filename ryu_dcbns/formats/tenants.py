"""Reads the tenants file, and adds a tenant to it."""

import json
import re
import shutil
import textwrap
from pathlib import Path

import yaml

from ryu_dcbns.formats.documents import parse_document
from ryu_dcbns.formats.files import decode_text_file, read_bytes, replace_atomically
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.tenant import Tenant, TenantsFile


def load_tenants(path: str | Path) -> list[Tenant]:
    return _parse_tenants(decode_text_file(read_bytes(path), str(path)), str(path))


def append_tenant(path: Path, tenant: Tenant) -> None:
    """Add `tenant` to the file at `path`, which is created if it does not exist. YAML comments are kept."""
    source, exists = str(path), path.expanduser().exists()
    text = decode_text_file(read_bytes(path), source) if exists else "tenants:\n"
    tenants = _parse_tenants(text, source) if exists else []
    if any(other.name == tenant.name for other in tenants):
        raise InvalidInputError(f"{path} already has tenant {tenant.name}")
    records = [each.model_dump(exclude_defaults=True) for each in (*tenants, tenant)]
    if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
        text = json.dumps({"tenants": records}, indent=2, ensure_ascii=False) + "\n"
    else:
        first_item = re.search(r"^( *)-\s", text, re.MULTILINE)
        item = yaml.safe_dump(records[-1:], sort_keys=False, allow_unicode=True)
        text = re.sub(r"^tenants: *\[ *]", "tenants:", text, flags=re.MULTILINE).removesuffix("\n") + "\n"
        text += textwrap.indent(item, first_item[1] if first_item else "  ")
    try:
        _parse_tenants(text, source)
    except InvalidInputError:
        raise InvalidInputError(f"cannot add to {path}: write its tenants as a block list, one '-' for each") from None
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
        if exists:
            shutil.copymode(path.expanduser(), temporary_path)


def _parse_tenants(text: str, source: str) -> list[Tenant]:
    document, find_line = parse_document(text, source)
    return TenantsFile.parse(document, source, find_line).tenants
