"""The function catalog's document, and a running function's output, which has its own media type."""

from typing import TypedDict

import falcon

from ryu_dcbns.api.middleware import CALLER_KEY
from ryu_dcbns.controller.service import Controller

OUTPUT_PATH = "/v1/slices/{id}/functions/{function}/output"
OUTPUT_PATH_ITEM = {
    "get": {
        "summary": "Get a running function's results, such as its counters or its packet capture.",
        "description": "`function` is the function's id in the slice, or its name in the catalog.",
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in ("id", "function")
        ],
        "responses": {
            "200": {"description": "OK", "content": {"*/*": {}}},
            "404": {"description": "Not Found"},
            "default": {"description": "The function has no output, or its daemon failed"},
        },
    }
}


class CatalogItem(TypedDict):
    name: str
    description: str
    has_output: bool


class FunctionList(TypedDict):
    functions: list[CatalogItem]


class FunctionOutputResource:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def on_get(self, request: falcon.Request, response: falcon.Response, id: str, function: str) -> None:
        controller = self._controller
        if caller := request.env.get(CALLER_KEY):
            id = controller.tenants.find_own_id(caller, id)
        slice_ = controller.manager.table.get_entry(id).slice
        response.data, response.content_type = controller.functions.read_output(slice_, function)
        # The output holds bytes from the slice's packets, so a browser must not render it as a page of this origin.
        response.set_header("Content-Disposition", "attachment")
