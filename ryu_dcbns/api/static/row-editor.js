// An editable list of objects, such as a graph's nodes or links. Each row is a copy of a template.

import { dropNulls, readControl, writeControl } from "./form-fields.js";

export class RowEditor {
  #template;
  #rows;

  /** `fieldset` holds the template, an `ol` for the rows, and the button that adds one. */
  constructor(fieldset) {
    this.#template = fieldset.querySelector("template").content.firstElementChild;
    this.#rows = fieldset.querySelector("ol");
    const addButton = fieldset.querySelector(":scope > button");
    fieldset.addEventListener("click", ({ target }) => {
      if (target === addButton) {
        this.#addRow({}).querySelector("input").focus();
      } else if (target.matches("li > button")) {
        target.parentElement.remove();
        addButton.focus();
      } else return;
      fieldset.dispatchEvent(new Event("input", { bubbles: true }));
    });
  }

  /** Omits empty rows. */
  readRows() {
    const readRow = (row) =>
      [...row.querySelectorAll("input")].map((input) => [input.dataset.field, readControl(input)]);
    return [...this.#rows.children]
      .map((row) => dropNulls(Object.fromEntries(readRow(row))))
      .filter((item) => Object.keys(item).length);
  }

  writeRows(items) {
    this.#rows.replaceChildren();
    for (const item of items) this.#addRow(item);
  }

  #addRow(item) {
    const row = this.#rows.appendChild(document.importNode(this.#template, true));
    for (const input of row.querySelectorAll("input")) writeControl(input, item[input.dataset.field]);
    return row;
  }
}
